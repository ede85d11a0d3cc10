"""How readers word what they refuse, and what they accept but have to mention."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

Note = Callable[[str], None]


class DataError(ValueError):
    """A data file that cannot be used. The message gives the place, the cause and a fix."""

    @classmethod
    def at(cls, path: Path, line: int | None, problem: str) -> "DataError":
        return cls(f"{path}: {problem}" if line is None else f"{path}, line {line}: {problem}")


def warn(text: str) -> None:
    """The `Note` for callers that give none."""
    warnings.warn(text, stacklevel=2)


def quoted(text: str, limit: int = 60) -> str:
    return repr(text if len(text) <= limit else text[: limit - 1] + "…")


def listing(items: Sequence[object], limit: int = 8, separator: str = ", ") -> str:
    shown = separator.join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"


def on_lines(lines: Sequence[int]) -> str:
    return f"line{'s' if len(lines) > 1 else ''} {listing(lines)}"
