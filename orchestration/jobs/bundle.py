"""What travels with a job: the package, the user's modules, small inputs, the request."""

from pathlib import Path

from retentia.orchestration.planning.files import copy_input
from retentia.orchestration.planning.planner import Planner
from retentia.orchestration.planning.snapshot import write_sources
from retentia.orchestration.redaction import SECRETS
from retentia.orchestration.request import Request
from retentia.orchestration.store.manifest import Stored

_OWN = "retentia-job"  # no module can have this name


class Job(Stored):
    run_id: str
    store: str
    request: Request
    files: dict[str, tuple[str, str]]  # by reference: the copy in the bundle, and its source
    pins: list[tuple[str, str, str]]
    secrets: dict[str, str]  # those in the request, which the cluster may not know as such

    @classmethod
    def read(cls, bundle: Path) -> "Job":
        return cls.model_validate_json((bundle / _OWN / "job.json").read_bytes())


def pack(bundle: Path, run_id: str, store: str, request: Request, planner: Planner) -> None:
    """`planner` has planned the request, and so has met every module, file and model."""
    write_sources(planner.code.snapshot((request.typed_in / request.file).parent), bundle)
    (bundle / _OWN).mkdir()
    files = {}
    for reference, file in planner.files.referenced.items():
        if file.is_copied:
            copy = f"{_OWN}/{file.digest}/{file.path.name}"
            files[reference] = (copy, file.source)
            if not (bundle / copy).exists():
                copy_input(file.path, bundle / copy)
    job = Job(
        run_id=run_id,
        store=store,
        request=request,
        files=files,
        pins=planner.hub.pinned(),
        secrets=SECRETS.within([request.text, request.overrides]),
    )
    (bundle / _OWN / "job.json").write_bytes(job.encode())
