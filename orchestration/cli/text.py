"""How values look on a terminal. Users' and models' text is never markup or an escape sequence."""

import math
import re
import sys
from collections import Counter
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from retentia.orchestration.durations import duration as duration
from retentia.orchestration.redaction import SECRETS
from retentia.orchestration.store.manifest import Findings

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_PIPE_WIDTH = 100_000
_COLOURS = {
    "running": "cyan",
    "done": "green",
    "cached": "blue",
    "failed": "red",
    "skipped": "yellow",
    "cancelled": "yellow",
    "interrupted": "yellow",
}


def console(*, stderr: bool = False) -> Console:
    """In a pipe, lines are not wrapped."""
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _PIPE_WIDTH
    return Console(stderr=stderr, width=width, markup=False, highlight=False, emoji=False)


def printable(value: object) -> str:
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], str(value))


def warn(problem: str) -> None:
    print(printable(SECRETS.hide(f"warning: {problem}")), file=sys.stderr)


def plain(value: object, style: str = "") -> Text:
    return Text(printable(value), style)


def status(name: str) -> Text:
    return Text(name, _COLOURS.get(name, "dim"))


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        result.add_column(plain(column), overflow="fold")
    for row in rows:
        result.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    return result


def tally(statuses: Iterable[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in Counter(statuses).items())


def number(value: float, *, percent: bool = False) -> str:
    if percent and math.isfinite(value):
        return f"{value:.1%}"
    return f"{value:.0f}" if abs(value) < 1e12 and value.is_integer() else f"{value:.4g}"


def metrics(findings: Findings, most: int = 3) -> str:
    """The first few final metrics."""
    return "  ".join(
        f"{name} {number(value, percent=name in findings.percent)}"
        for name, value in list(findings.metrics.items())[:most]
    )
