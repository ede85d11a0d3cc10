"""Named blobs, written whole or not at all, in a folder or at an fsspec URL.

A record that a power cut or a bad disk has left unreadable counts as missing, and is named on
stderr once in each process.
"""

import errno
import json
import os
import re
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Protocol, TypeVar

from retentia.orchestration.digests import digest_value
from retentia.orchestration.errors import UsageError, refuse_newer_format
from retentia.orchestration.store.folder_storage import FolderStorage
from retentia.orchestration.store.url_storage import UrlStorage

FORMAT = 1
RUN_ID = re.compile(r"[0-9]{8}-[0-9]{6}-[0-9a-f]{7}")
URL = re.compile(r"[a-z][a-z0-9+]+://")


class Storage(Protocol):
    """Names are relative and use `/`. Any failure is an `OSError`."""

    location: str
    root: Path  # where blobs lie on this machine: the store itself, or a cache of it
    remote: bool

    def read(self, name: str) -> bytes | None: ...

    def write(self, name: str, data: bytes, *, wait: bool = True) -> None:
        """Without `wait`, it may not outlast a power cut until `flush`."""

    def create(self, name: str, data: bytes, *, wait: bool = True) -> bool:
        """Write `name` only if it is absent. Of several writers, exactly one gets True."""

    def flush(self) -> None:
        """Wait until all that was written is on the disk."""

    def list(self, prefix: str) -> list[str]:
        """The sorted names directly under `prefix`."""

    def sizes(self, prefix: str) -> dict[str, int]:
        """The size of every blob under `prefix`, by its name below that."""

    def remove(self, name: str) -> None:
        """Remove a blob, or everything under a prefix."""

    def upload(self, names: Sequence[str]) -> None:
        """Store files that were written under `root`."""

    def download(self, names: Sequence[str], prefix: str, folder: Path) -> None:
        """Copy blobs under `prefix` into a folder."""


def cache_folder() -> Path:
    """This machine's copies of what lies at URLs. It is safe to delete between runs."""
    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("RETENTIA_CACHE") or Path(caches, "retentia")).absolute()


@cache
def open_storage(location: str) -> Storage:
    if URL.match(location):
        return UrlStorage(location, cache_folder() / "stores" / digest_value(location))
    return FolderStorage(Path(location))


def check_format(storage: Storage) -> bool:
    """Whether there is a store here. One of a newer format is refused."""
    found = storage.read("format.json")
    version = FORMAT if found is None else _version_in(found)
    if version is None:
        if found and not any(map(RUN_ID.fullmatch, storage.list("runs"))):
            raise UsageError(f"{storage.location} is no store: its format.json is another's.")
        report_damage(f"{storage.location}/format.json")
        return True
    refuse_newer_format(f"The store {storage.location}", version, FORMAT)
    return found is not None


def _version_in(data: bytes) -> int | None:
    try:
        return int(json.loads(data)["format"])
    except (ValueError, KeyError, TypeError, OverflowError):
        return None


def create_store(storage: Storage) -> None:
    marker = json.dumps({"format": FORMAT}).encode()
    if check_format(storage):
        if _version_in(storage.read("format.json") or b"") is None:
            storage.write("format.json", marker)
        return
    # `gc` deletes what it does not recognise as needed, so a store shares its place with nothing.
    foreign = set(storage.list("")) & {"attempts", "keys", "runs"}
    if foreign and not check_format(storage):  # which another run may have written just now
        raise UsageError(
            f"{storage.location} has a folder '{min(foreign)}' but is not a store. "
            "Choose an empty place."
        )
    try:
        storage.create("format.json", marker)
    except OSError as error:
        if not storage.remote:
            raise
        raise UsageError(
            f"No store can be made at {storage.location}: "
            f"{str(error.__cause__ or error).rstrip('.')}. Its bucket must exist and be writable."
        ) from None


Record = TypeVar("Record")

# What a disk says of one file. Any other error, such as a server's, is about the whole store.
_OF_ONE_FILE = {errno.EIO, errno.EISDIR, errno.EACCES, errno.EBADMSG}


@cache
def report_damage(file: str) -> None:
    shown = "".join(x if x.isprintable() else ascii(x)[1:-1] for x in file)
    print(f"warning: {shown} is damaged, and counts as missing.", file=sys.stderr)


def read_record(storage: Storage, name: str, parse: Callable[[bytes], Record]) -> Record | None:
    """None where the file is missing or damaged. `parse` refuses with a `ValueError`."""
    data = _read(storage, name)
    try:
        return None if data is None else parse(data)
    except ValueError:
        report_damage(f"{storage.location}/{name}")
        return None


def read_lines(
    storage: Storage, name: str, parse: Callable[[bytes], Record]
) -> tuple[list[Record], bool] | None:
    """The lines that can be read, and whether they are all. None where the file is missing."""
    if (data := _read(storage, name)) is None:
        return None
    records, whole = [], True
    for line in data.split(b"\n"):
        try:
            records.append(parse(line))
        except ValueError:
            whole = False
    return records, whole


def _read(storage: Storage, name: str) -> bytes | None:
    try:
        return storage.read(name)
    except OSError as error:
        if error.errno in _OF_ONE_FILE:
            return b""
        raise
