"""Copies a run's code and small inputs into the store, so that editing during a run is safe."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from retentia.orchestration.digests import digest_bytes, digest_path, digest_value
from retentia.orchestration.errors import UsageError
from retentia.orchestration.planning.files import InputFile, copy_input
from retentia.orchestration.store.manifest import Manifest
from retentia.orchestration.store.outputs import Outputs, new_attempt


def write_sources(sources: Mapping[str, bytes], folder: Path) -> None:
    for name, source in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(source)


def snapshot_code(outputs: Outputs, run_id: str, sources: Mapping[str, bytes]) -> Manifest:
    """An output that can stand on the import path."""

    digests = {name: digest_bytes(source) for name, source in sources.items()}
    return _keep(outputs, run_id, digest_value(["code", digests]), partial(write_sources, sources))


def snapshot_input(outputs: Outputs, run_id: str, file: InputFile) -> Manifest:
    """An output that holds the file or folder under its own name, bar its private files."""
    digest = file.as_copied().digest

    def fill(folder: Path) -> None:
        copy = folder / file.path.name
        copy_input(file.path, copy)
        # On a disk that has no modes, a true copy's digest may differ.
        if digest_path(copy) != digest and not file.is_unchanged():
            raise UsageError(f"{file.path} changed while the run was planned. Run it again.")

    return _keep(outputs, run_id, digest_value(["input", file.path.name, digest]), fill)


def _keep(outputs: Outputs, run_id: str, key: str, fill: Callable[[Path], None]) -> Manifest:
    if manifest := outputs.find(key):
        return manifest
    attempt = new_attempt()
    with outputs.drafting(attempt) as folder:
        fill(folder)
    return outputs.publish(key, attempt, run_id)
