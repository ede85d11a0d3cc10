"""Perplexity on plain text. It is no fraction, so it stays out of RR."""

from collections.abc import Iterator

from retentia.components.data.columns import Columns
from retentia.components.data.table import Row
from retentia.components.evaluation.suites.interface import Suite
from retentia.components.evaluation.suites.item import SuiteItem

PASSAGE = 4000  # characters, after which a text file is cut at the next line end
_COLUMNS = Columns(("text",), synonyms={"text": ("page", "document")})


def passages(text: str, name: str) -> Iterator[SuiteItem]:
    """The whole text of the file `name`, in parts that are scored apart."""
    start, line = 0, 1
    while start < len(text):
        end = text.find("\n", start + PASSAGE) + 1 or len(text)
        yield SuiteItem(text[start:end], place=f"{name}, line {line}")
        start, line = end, line + text.count("\n", start, end)


def _read(row: Row) -> list[SuiteItem]:
    text = row.optional("text") or ""
    return [SuiteItem(text)] if text.strip() else []


SUITE = Suite((_COLUMNS,), _read, None, verbatim=True)
