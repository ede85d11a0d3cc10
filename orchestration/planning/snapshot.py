"""Copies a run's code and small inputs into the store, so that editing during a run is safe."""

import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

from retentia.orchestration.digests import digest_bytes, digest_value
from retentia.orchestration.errors import UsageError
from retentia.orchestration.planning.files import InputFile, digest_path, files_of
from retentia.orchestration.store.manifest import Manifest
from retentia.orchestration.store.outputs import Outputs, new_attempt


def snapshot_code(outputs: Outputs, sources: Mapping[str, bytes]) -> Manifest:
    """An output that can stand on the import path."""

    def fill(folder: Path) -> None:
        for name, source in sources.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(source)

    digests = {name: digest_bytes(source) for name, source in sources.items()}
    return _keep(outputs, digest_value(["code", digests]), fill)


def snapshot_input(outputs: Outputs, file: InputFile) -> Manifest:
    """An output that holds the file or folder under its own name."""

    def fill(folder: Path) -> None:
        copy = folder / file.path.name
        if file.path.is_dir():
            copy.mkdir()
        for source in files_of(file.path):
            target = copy / source.relative_to(file.path)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
        if digest_path(copy) != file.digest:
            raise UsageError(f"{file.path} changed while the run was planned. Run it again.")

    return _keep(outputs, digest_value(["input", file.path.name, file.digest]), fill)


def _keep(outputs: Outputs, key: str, fill: Callable[[Path], None]) -> Manifest:
    if manifest := outputs.find(key):
        return manifest
    attempt = new_attempt()
    try:
        fill(outputs.begin(attempt))
    except BaseException:
        outputs.discard(attempt)
        raise
    return outputs.publish(key, attempt)
