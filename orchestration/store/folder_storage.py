"""A store in a folder, which every machine that uses it must see under the same path."""

import contextlib
import ctypes
import errno
import os
import shutil
import sys
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from pathlib import Path

_FLUSHES = 8  # at once, which a disk serves with one commit


def write_whole(path: Path, data: bytes, *, replace: bool = True, wait: bool = True) -> bool:
    """Write a file that is complete or absent, even after a power cut.

    False if it exists and must stay. Without `wait`, the disk may not have it yet.
    """
    new = list(takewhile(lambda folder: not folder.exists(), path.parents if wait else ()))
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        draft.write_bytes(data)
        if wait:
            flush(draft)
        if replace:
            draft.replace(path)
        else:
            os.link(draft, path)
    except FileExistsError:
        return False
    finally:
        draft.unlink(missing_ok=True)
    for entry in (path, *new) if wait else ():
        flush(entry.parent)
    return True


def flush(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network disks, for folders
            raise
    finally:
        os.close(descriptor)


def flush_tree(top: Path) -> None:
    """Flush a folder, all that is in it, and its own name."""
    paths = [top.parent]
    for folder, _, names in os.walk(top):
        files = (Path(folder, name) for name in names)
        paths += [Path(folder), *(x for x in files if x.is_file() and not x.is_symlink())]
    with ThreadPoolExecutor(_FLUSHES) as pool:  # for a few, starting threads takes longer
        list((pool.map if len(paths) > _FLUSHES else map)(flush, paths))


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

    def write(self, name: str, data: bytes, *, wait: bool = True) -> None:
        write_whole(self.root / name, data, wait=wait)

    def create(self, name: str, data: bytes, *, wait: bool = True) -> bool:
        return write_whole(self.root / name, data, replace=False, wait=wait)

    def flush(self) -> None:
        if sys.platform != "linux":
            os.sync()
            return
        descriptor = os.open(self.root, os.O_RDONLY)
        try:
            if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):  # this file system alone
                raise OSError(number := ctypes.get_errno(), os.strerror(number), self.location)
        finally:
            os.close(descriptor)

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
