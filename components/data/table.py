"""The one way in for tables: rows of text under known column names, from CSV or JSON."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from retentia.components.data.columns import Columns
from retentia.components.data.delimited import split_rows
from retentia.components.data.json_records import Value, is_json, split_objects
from retentia.components.data.messages import DataError, Note, listing, on_lines
from retentia.components.data.text import read_text


@dataclass(frozen=True)
class Row:
    """A record of a file. Texts come without the white space around them."""

    path: Path
    line: int
    cells: Mapping[str, Value]

    def error(self, problem: str) -> DataError:
        return DataError.at(self.path, self.line, problem)

    def texts(self, column: str) -> tuple[str, ...]:
        """The cell's text, or the texts in its JSON list, without the empty ones."""
        return tuple(text for text in self._flatten(column, self.cells.get(column)) if text)

    def alternatives(self, column: str) -> tuple[str, ...]:
        """Like `texts`, but a plain cell may hold several, separated by `|`."""
        texts = self.texts(column)
        if isinstance(self.cells.get(column), list):
            return texts
        return tuple(part.strip() for text in texts for part in text.split("|") if part.strip())

    def optional(self, column: str) -> str | None:
        texts = self.texts(column)
        if len(texts) > 1:
            raise self.error(f"{column!r} holds a list of {len(texts)}. Give it one text.")
        return texts[0] if texts else None

    def required(self, column: str) -> str:
        text = self.optional(column)
        if text is None:
            raise self._empty(column)
        return text

    def at_least_one(self, column: str) -> tuple[str, ...]:
        texts = self.texts(column)
        if not texts:
            raise self._empty(column)
        return texts

    def _empty(self, column: str) -> DataError:
        return self.error(f"{column!r} is empty. Fill it in, or remove the record.")

    def _flatten(self, column: str, value: Value) -> list[str]:
        if value is None:
            return []
        if isinstance(value, bool):
            return ["true" if value else "false"]
        if isinstance(value, list):
            return [text for item in value for text in self._flatten(column, item)]
        if isinstance(value, dict):
            raise self.error(f"{column!r} holds an object. Give it text in double quotes.")
        if broken := re.search("[\0\ud800-\udfff]", value):
            raise self.error(f"{column!r} holds {broken[0]!a}, which is not text. Remove it.")
        return [value.strip()]


def read_table(path: Path, layouts: Sequence[Columns], note: Note) -> tuple[Columns, list[Row]]:
    """The layout that the file has, and its rows, of which there is at least one.

    Delimited text has the first of `layouts`. JSON has the one that its first object fits best.
    """
    text = read_text(path, note)
    columns = layouts[0]
    if not is_json(path, text):
        rows = [Row(path, line, cells) for line, cells in split_rows(path, text, columns, note)]
    elif objects := split_objects(path, text):
        columns = min(layouts, key=lambda layout: len(layout.missing(list(objects[0][1]))))
        rows = _json_rows(path, objects, columns, note)
    else:
        rows = []
    if not rows:
        wanted = " and ".join(columns.required)
        raise DataError.at(path, None, f"the file has no records. Add at least one {wanted}.")
    tidied = [Row(path, row.line, {k: _tidy(v) for k, v in row.cells.items()}) for row in rows]
    if changed := [old.line for old, new in zip(rows, tidied, strict=True) if old != new]:
        note(
            f"{path.name}: no-break spaces or detached accents on {on_lines(changed)} were "
            "replaced by their plain forms, which look the same but are other tokens to a model."
        )
    return columns, tidied


def _tidy(value: Value) -> Value:
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value).replace("\xa0", " ").replace("\u202f", " ")
    if isinstance(value, list):
        return [_tidy(item) for item in value]
    if isinstance(value, dict):
        return {key: _tidy(item) for key, item in value.items()}
    return value


def _json_rows(
    path: Path, objects: list[tuple[int, dict[str, Value]]], columns: Columns, note: Note
) -> list[Row]:
    rows = []
    meanings: dict[str, str | None] = {}
    for line, record in objects:
        cells: dict[str, Value] = {}
        for key, value in record.items():
            if key not in meanings:
                meanings[key] = columns.match(key)
            if column := meanings[key]:
                if column in cells:
                    raise DataError.at(path, line, f"two keys mean {column!r}. Remove one.")
                cells[column] = value
        if any(column not in cells for column in columns.required):
            raise DataError.at(path, line, columns.describe_missing(list(record), "key"))
        rows.append(Row(path, line, cells))
    if unknown := [columns.describe_unknown(key) for key, known in meanings.items() if not known]:
        note(f"{path.name}: ignored the key{'s' * (len(unknown) > 1)} {listing(unknown)}.")
    return rows
