"""Stored files carry the version of their format, and one that is too new is refused by name."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any


def check_format(place: object, found: int, newest: int) -> None:
    """Raise ValueError if `place`, such as a file, is in a format beyond the `newest` known one."""
    if found > newest:
        raise ValueError(
            f"{place} has format {found}, and this release reads up to format {newest}. "
            "Upgrade Retentia."
        )


def write_versioned(
    file: Path, fields: Mapping[str, object], version: int, key: str = "format"
) -> None:
    """Write a JSON object of the `fields`, with the version under `key`."""
    text = json.dumps({key: version, **fields}, ensure_ascii=False, indent=1)
    file.write_text(text + "\n", encoding="utf-8", newline="\n")


def read_versioned(
    file: Path,
    newest: int,
    missing: str,
    key: str = "format",
    upgrade: Callable[[dict[str, Any], int], None] | None = None,
) -> dict[str, Any]:
    """The fields that `write_versioned` wrote.

    Args:
        file: In a stage's output.
        newest: The latest version that the caller understands.
        missing: The error's text if there is no such file, which says what input to give.
        key: Where the version is.
        upgrade: Brings the fields of the version that it is given up to date, in place.
    """
    if not file.is_file():
        raise ValueError(missing)
    try:
        fields: dict[str, Any] = json.loads(file.read_bytes())
        found = int(fields.pop(key))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{file} is damaged: {error!r}.") from error
    check_format(file, found, newest)
    if upgrade:
        upgrade(fields, found)
    return fields
