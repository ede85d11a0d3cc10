"""A store in a folder, which every machine that uses it must see under the same path."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Sequence
from pathlib import Path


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


def remove_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)  # a worker that is being stopped may still write
    else:
        path.unlink(missing_ok=True)


class FolderStorage:
    remote = False

    def __init__(self, root: Path) -> None:
        self.root = root
        self.location = str(root)

    def read(self, name: str) -> bytes | None:
        try:
            return (self.root / name).read_bytes()
        except FileNotFoundError:
            return None

    def write(self, name: str, data: bytes) -> None:
        write_whole(self.root / name, data)

    def create(self, name: str, data: bytes) -> bool:
        return write_whole(self.root / name, data, replace=False)

    def sizes(self, prefix: str) -> dict[str, int]:
        top, found = self.root / prefix, {}
        for folder, _, names in os.walk(top):
            for path in (Path(folder, name) for name in names):
                with contextlib.suppress(FileNotFoundError):
                    found[path.relative_to(top).as_posix()] = path.lstat().st_size
        return found

    def list(self, prefix: str) -> list[str]:
        try:
            names = os.listdir(self.root / prefix)  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError):
            return []
        return sorted(name for name in names if not name.startswith("."))

    def remove(self, name: str) -> None:
        remove_path(self.root / name)

    def upload(self, names: Sequence[str]) -> None:
        """They are in the store already."""

    def download(self, names: Sequence[str], prefix: str, folder: Path) -> None:
        for name in names:
            shutil.copyfile(self.root / prefix / name, folder / name)
