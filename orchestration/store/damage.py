"""Reads stored records, of which a power cut or a bad disk may have left anything.

A file that cannot be read counts as missing, and is named on stderr once in each process.
"""

import errno
import sys
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from retentia.orchestration.store.storage import Storage

Record = TypeVar("Record")

# What a disk says of one file. Any other error, such as a server's, is about the whole store.
_OF_ONE_FILE = {errno.EIO, errno.EISDIR, errno.EACCES, errno.EBADMSG}


@cache
def report_damage(file: str) -> None:
    shown = "".join(x if x.isprintable() else ascii(x)[1:-1] for x in file)
    print(f"warning: {shown} is damaged, and counts as missing.", file=sys.stderr)


def read_record(storage: "Storage", name: str, parse: Callable[[bytes], Record]) -> Record | None:
    """None where the file is missing or damaged. `parse` refuses with a `ValueError`."""
    data = _read(storage, name)
    try:
        return None if data is None else parse(data)
    except ValueError:
        report_damage(f"{storage.location}/{name}")
        return None


def read_lines(
    storage: "Storage", name: str, parse: Callable[[bytes], Record]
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


def _read(storage: "Storage", name: str) -> bytes | None:
    try:
        return storage.read(name)
    except OSError as error:
        if error.errno in _OF_ONE_FILE:
            return b""
        raise
