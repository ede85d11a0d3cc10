"""The files and folders that options name, on this machine or at a URL."""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

from retentia.orchestration.digests import content_files, digest_path, digest_value
from retentia.orchestration.errors import suggest
from retentia.orchestration.planning.urls import RemoteInput
from retentia.orchestration.store.damage import read_record
from retentia.orchestration.store.storage import URL, Storage

SMALL_BYTES = 32 * 2**20  # up to this size, an input is copied into the run's snapshot


@dataclass(frozen=True)
class InputFile:
    """A file or folder as it was when the run was planned."""

    path: Path  # for a URL, only a name
    source: str  # as the user knows it
    digest: str
    size: int
    stamp: str  # of sizes and times: while it is the same, so is the content

    @property
    def is_url(self) -> bool:
        return URL.match(self.source) is not None

    @property
    def is_copied(self) -> bool:
        return self.size <= SMALL_BYTES and not self.is_url

    def is_unchanged(self) -> bool:
        try:
            return _stamp(self.path)[0] == self.stamp or digest_path(self.path) == self.digest
        except OSError:
            return False


class FileIndex:
    """Hashes each input once, and keeps the digests of large ones in the store between runs.

    A `reference` says how a spec names a file, in the same way on every machine. A job brings
    copies of its files, and `carried` gives for each reference the copy and what it stands for.
    """

    def __init__(self, storage: Storage, carried: Mapping[str, tuple[Path, str]]) -> None:
        self.referenced: dict[str, InputFile] = {}
        self._storage = storage
        self._carried = carried

    def has(self, reference: str, start: Path, written: str) -> bool:
        return reference in self._carried or (start / written).exists()

    def find(self, reference: str, start: Path, written: str) -> InputFile:
        """Or a `ValueError` that completes "option x ..."."""
        if reference not in self.referenced:
            try:
                self.referenced[reference] = self._find(reference, start, written)
            except OSError as error:
                cause = "it does not exist" if isinstance(error, FileNotFoundError) else error
                raise ValueError(f"names {written}, which cannot be read: {cause}.") from None
        return self.referenced[reference]

    def _find(self, reference: str, start: Path, written: str) -> InputFile:
        if reference in self._carried:
            copy, source = self._carried[reference]
            return replace(self._describe(copy), source=source)
        if URL.match(written):
            remote = RemoteInput(written)
            stamp = remote.stamp()
            digest = self._recall(written, stamp, remote.digest) if stamp else remote.digest()
            name = Path("/", digest_value(written), remote.name)
            return InputFile(name, written, digest, remote.size, stamp or "")
        path = start / os.path.expanduser(written)  # noqa: PTH111 (pathlib raises for ~nobody)
        if not path.exists() and "\\" in written:  # a spec that was written on Windows
            return self._find(reference, start, written.replace("\\", "/"))
        if not path.exists():
            hint = suggest(path.name, sorted(entry.name for entry in path.parent.glob("*")))
            hint = hint if hint.startswith("Did") else f"A relative path starts from {start}."
            raise ValueError(f"names {os.path.normpath(path)}, which does not exist. {hint}")
        # The last part stays as written: a link's target may have lost its suffix.
        return self._describe(
            path.resolve() if path.is_dir() else path.parent.resolve() / path.name
        )

    def _describe(self, path: Path) -> InputFile:
        stamp, size = _stamp(path)
        hashed = partial(digest_path, path)
        digest = hashed() if size <= SMALL_BYTES else self._recall(str(path), stamp, hashed)
        return InputFile(path, str(path), digest, size, stamp)

    def _recall(self, source: str, stamp: str, compute: Callable[[], str]) -> str:
        note = f"digests/{digest_value(source)}.json"
        known = read_record(self._storage, note, TypeAdapter(tuple[str, str]).validate_json)
        if known and known[0] == stamp:
            return known[1]
        digest = compute()
        self._storage.write(note, json.dumps([stamp, digest]).encode())
        return digest


def copy_input(path: Path, copy: Path) -> None:
    if path.is_dir():
        copy.mkdir(parents=True)
    for source in _files_of(path):
        target = copy / source.relative_to(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)


def _files_of(path: Path) -> Iterator[Path]:
    return content_files(path) if path.is_dir() else iter([path])


def _stamp(path: Path) -> tuple[str, int]:
    found = [(str(file), file.stat()) for file in _files_of(path)]
    marks = [(name, info.st_size, info.st_mtime_ns, info.st_ctime_ns) for name, info in found]
    return digest_value(marks), sum(info.st_size for _, info in found)
