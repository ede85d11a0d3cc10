"""The files and folders that options name, on this machine or at a URL.

Copies of a folder, in the store or in a job, lack its private files: hidden ones, and keys. A
built-in stage does without them, and a user's stage gets them from where they lie.
"""

import contextlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

from retentia.orchestration.digests import (
    EXECUTABLE,
    content_entries,
    digest_listing,
    digest_path,
    digest_value,
    holds_credentials,
    is_executable,
    is_private,
    list_path,
)
from retentia.orchestration.errors import suggest
from retentia.orchestration.planning.urls import RemoteInput
from retentia.orchestration.store.folders import make_executable
from retentia.orchestration.store.storage import URL, Storage, read_record

SMALL_BYTES = 32 * 2**20  # up to this size, an input is copied into the run's snapshot


@dataclass(frozen=True)
class InputFile:
    """A file or folder as it was when the run was planned."""

    path: Path  # for a URL, only a name
    source: str  # as the user knows it
    digest: str
    size: int
    stamp: str  # of sizes and times: while it is the same, so is the content
    withheld: tuple[str, ...] = ()  # what is listed in a folder, and not in its copies
    copy_digest: str | None = None  # of those copies, where anything is withheld

    @property
    def is_url(self) -> bool:
        return URL.match(self.source) is not None

    @property
    def is_copied(self) -> bool:
        is_key = holds_credentials(self.path.name)
        return self.size <= SMALL_BYTES and not self.is_url and not is_key

    def as_copied(self) -> "InputFile":
        """Without its private files."""
        return replace(self, digest=self.copy_digest or self.digest, withheld=())

    def completed(self, copy: Path, scratch: Path) -> Path:
        """A copy with the withheld files too, made in an empty folder outside the store."""
        whole = scratch / copy.name
        _copy(copy, list_path(copy), whole)
        with contextlib.suppress(OSError):
            _copy(Path(self.source), self.withheld, whole)
            if digest_path(whole) == self.digest:
                return whole
        raise ValueError(
            f"{self.source} has hidden or key files, such as '{self.withheld[0]}'. They are never "
            "copied into the store or a job, and have changed since the run was planned or are not "
            "on this machine. Run again, or for a cluster move them out of that folder."
        )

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
            return replace(self._unpack(copy), source=source)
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
        if size > SMALL_BYTES:
            digest = self._recall(str(path), stamp, partial(digest_path, path))
            return InputFile(path, str(path), digest, size, stamp)
        listed = list_path(path)
        file = InputFile(path, str(path), digest_listing(path.name, listed), size, stamp)
        if withheld := tuple(name for name in listed if any(map(is_private, name.split("/")))):
            public = digest_listing(path.name, list_path(path, is_private))
            return replace(file, withheld=withheld, copy_digest=public)
        return file

    def _unpack(self, copy: Path) -> InputFile:
        executables, digest, withheld = json.loads(_packing_note(copy).read_bytes())
        for name in executables:
            make_executable(copy / name)
        file = self._describe(copy)
        return replace(file, digest=digest, withheld=tuple(withheld), copy_digest=file.digest)

    def _recall(self, source: str, stamp: str, compute: Callable[[], str]) -> str:
        note = f"digests/{digest_value(source)}.json"
        known = read_record(self._storage, note, TypeAdapter(tuple[str, str]).validate_json)
        if known and known[0] == stamp:
            return known[1]
        digest = compute()
        self._storage.write(note, json.dumps([stamp, digest]).encode())
        return digest


def copy_input(path: Path, copy: Path) -> dict[str, str]:
    """Copy all that is not private, and return its listing."""
    listed = list_path(path, is_private)
    _copy(path, listed, copy)
    return listed


def pack_input(file: InputFile, copy: Path) -> None:
    """Copy it for a job, into a folder of its own, and note beside that what a zip file loses."""
    listed = copy_input(file.path, copy)
    executables = [name for name, mark in listed.items() if mark.endswith(EXECUTABLE)]
    _packing_note(copy).write_text(json.dumps([executables, file.digest, file.withheld]))


def _packing_note(copy: Path) -> Path:
    return copy.parent.with_suffix(".json")


def _copy(path: Path, names: Iterable[str], copy: Path) -> None:
    if path.is_dir():
        copy.mkdir(parents=True, exist_ok=True)
    for name in names:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):
            (copy / name).mkdir(exist_ok=True)
            continue
        shutil.copyfile(path / name, copy / name)
        if is_executable(path / name):
            make_executable(copy / name)


def _stamp(path: Path) -> tuple[str, int]:
    entries = list(content_entries(path)) if path.is_dir() else [path]
    found = [(str(file), file.stat()) for file in entries if not file.is_dir()]
    marks = [(name, x.st_size, x.st_mtime_ns, x.st_ctime_ns, x.st_mode) for name, x in found]
    return digest_value([marks, list(map(str, entries))]), sum(x.st_size for _, x in found)
