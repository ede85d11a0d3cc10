"""What travels with a job: the package, the user's modules, small inputs, the request."""

import zipfile
from pathlib import Path

from retentia.orchestration.errors import UsageError
from retentia.orchestration.jobs.variables import variables_in
from retentia.orchestration.planning.files import pack_input
from retentia.orchestration.planning.planner import Planner
from retentia.orchestration.planning.snapshot import write_sources
from retentia.orchestration.redaction import SECRETS
from retentia.orchestration.request import Request
from retentia.orchestration.stages.lookup import Plugin, installed_plugins
from retentia.orchestration.store.manifest import Stored

OWN_FOLDER = "retentia-job"  # no module can have this name
_MOST_BYTES = 100 * 2**20  # that Ray's dashboard accepts


class Job(Stored):
    run_id: str
    store: str
    request: Request
    files: dict[str, tuple[str, str]]  # by reference: the copy in the bundle, and its source
    pins: list[tuple[str, str, str]]
    plugins: dict[str, list[Plugin]]  # their code travels, and their entry points do not
    variables: dict[str, str | None]
    secrets: dict[str, str]  # those in the request, which the cluster may not know as such

    @classmethod
    def read(cls, bundle: Path) -> "Job":
        return cls.model_validate_json((bundle / OWN_FOLDER / "job.json").read_bytes())


def pack(scratch: Path, run_id: str, store: str, request: Request, planner: Planner) -> Path:
    """The bundle as a zip file. Of a folder, Ray would leave out what a `.gitignore` in it names.

    `planner` has planned the request, and so has met every module, file and model.
    """
    bundle, archive = scratch / "bundle", scratch / "bundle.zip"
    _gather(bundle, run_id, store, request, planner)
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as packed:
        for path in sorted(bundle.rglob("*")):
            packed.write(path, path.relative_to(bundle))
    if (size := archive.stat().st_size) >= _MOST_BYTES:
        raise UsageError(
            f"The code and input files come to {size / 2**20:.0f} MiB, and a job can carry "
            f"{_MOST_BYTES // 2**20}. Give the larger inputs as URLs."
        )
    return archive


def _gather(bundle: Path, run_id: str, store: str, request: Request, planner: Planner) -> None:
    write_sources(planner.code.snapshot((request.typed_in / request.files[0].path).parent), bundle)
    (bundle / OWN_FOLDER).mkdir()
    files = {}
    for reference, file in planner.files.referenced.items():
        if file.is_copied:
            copy = f"{OWN_FOLDER}/{file.digest}/{file.path.name}"
            files[reference] = (copy, file.source)
            if not (bundle / copy).exists():
                pack_input(file, bundle / copy)
    texts = [*(file.text for file in request.files), *request.overrides]
    job = Job(
        run_id=run_id,
        store=store,
        request=request,
        files=files,
        pins=planner.hub.pinned(),
        plugins=installed_plugins().stages,
        variables=variables_in(texts),
        secrets=SECRETS.within("\n".join(texts)),
    )
    (bundle / OWN_FOLDER / "job.json").write_bytes(job.encode())
