"""Named blobs, written whole or not at all."""

import contextlib
import json
import os
import shutil
import uuid
from pathlib import Path

from retentia.orchestration.errors import UsageError

FORMAT = 1


def write_whole(path: Path, data: bytes, *, replace: bool = True) -> bool:
    """Write a file that readers see complete or not at all. False if it exists and must stay."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        draft.write_bytes(data)
        if replace:
            draft.replace(path)
        else:
            os.link(draft, path)
    except FileExistsError:
        return False
    finally:
        draft.unlink(missing_ok=True)
    return True


class Storage:
    """The files of a store. Names are relative and use `/`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        found = self.read("format.json")
        if found is not None and (version := json.loads(found)["format"]) > FORMAT:
            raise UsageError(
                f"The store {root} has format {version}, and this release reads up to {FORMAT}. "
                "Upgrade Retentia."
            )

    def prepare(self) -> None:
        self.create("format.json", json.dumps({"format": FORMAT}).encode())

    def read(self, name: str) -> bytes | None:
        try:
            return (self.root / name).read_bytes()
        except FileNotFoundError:
            return None

    def write(self, name: str, data: bytes) -> None:
        write_whole(self.root / name, data)

    def create(self, name: str, data: bytes) -> bool:
        """Write `name` only if it is absent. Of several writers, exactly one gets True."""
        return write_whole(self.root / name, data, replace=False)

    def list(self, prefix: str) -> list[str]:
        """The sorted names directly under `prefix`."""
        try:
            names = os.listdir(self.root / prefix)  # noqa: PTH208
        except FileNotFoundError:
            return []
        return sorted(name for name in names if not name.startswith("."))

    def remove(self, name: str) -> None:
        """Remove a blob, or everything under a prefix."""
        path = self.root / name
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
