"""CSV and its relatives: finding the separator and the header, then splitting the rows."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from retentia.components.data.columns import Columns
from retentia.components.data.messages import DataError, Note, listing, on_lines, quoted

SEPARATORS = ",;\t|"
HEADER_SEARCH_LINES = 50


@dataclass(frozen=True)
class _Header:
    line: int
    separator: str
    names: list[str]


def split_rows(
    path: Path, text: str, columns: Columns, note: Note
) -> list[tuple[int, dict[str, str]]]:
    """Each row below the header that is not empty: its first line, and its cells by column."""
    lines = list(io.StringIO(text))  # `splitlines` would also break at U+2028 and form feeds
    header = _find_header(path, lines, columns)
    layout = _layout(path, header, columns)
    above = [n for n, line in enumerate(lines[: header.line - 1], 1) if _has_content(line)]
    if above:
        note(f"{path.name}: skipped {on_lines(above)}, above the header.")

    rows, repeats = [], []
    for line, cells in _split(path, lines, header):
        if all(i < len(cells) and columns.match(cells[i]) == name for i, name in layout.items()):
            repeats.append(line)
        elif any(cells):
            rows.append((line, cells))
    if repeats:
        note(f"{path.name}: skipped the repeated header on {on_lines(repeats)}.")
    _check_widths(path, rows, header, columns, note)

    unknown = [
        columns.describe_unknown(name) if name else f"number {i + 1} (it has no name)"
        for i, name in enumerate(header.names)
        if i not in layout and (name or any(any(cells[i : i + 1]) for _, cells in rows))
    ]
    if unknown:
        note(f"{path.name}: ignored the column{'s' * (len(unknown) > 1)} {listing(unknown)}.")
    return [
        (line, {name: cells[i] for i, name in layout.items() if i < len(cells)})
        for line, cells in rows
    ]


def _has_content(line: str) -> bool:
    return any(character.isalnum() for character in line)


def _find_header(path: Path, lines: list[str], columns: Columns) -> _Header:
    """The first line that names the required columns. It settles the separator too."""
    candidates = []
    for number, line in enumerate(lines[:HEADER_SEARCH_LINES], 1):
        for separator in SEPARATORS:
            try:
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            except csv.Error:  # a cell beyond the csv module's size limit is no column name
                continue
            header = _Header(number, separator, [cell.strip() for cell in cells])
            if not columns.missing(header.names):
                return header
            if any(header.names):
                candidates.append(header)

    def resemblance(header: _Header) -> tuple[int, bool]:
        known = sum(columns.match(name) is not None for name in header.names)
        return known, sum(map(bool, header.names)) > 1

    best = max(candidates, key=resemblance, default=_Header(1, ",", []))
    problem = columns.describe_missing(best.names, "column")
    advice = "Name them in a header row, separated by commas, semicolons or tabs."
    raise DataError.at(path, best.line, f"{problem} {advice}")


def _layout(path: Path, header: _Header, columns: Columns) -> dict[int, str]:
    layout: dict[int, str] = {}
    for position, name in enumerate(header.names):
        if column := columns.match(name):
            if column in layout.values():
                problem = f"the column {column!r} appears twice. Rename or remove one."
                raise DataError.at(path, header.line, problem)
            layout[position] = column
    return layout


def _split(path: Path, lines: list[str], header: _Header) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        lines[header.line :], delimiter=header.separator, skipinitialspace=True, strict=True
    )
    line = header.line + 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            problem = (
                f"a cell is longer than {csv.field_size_limit():,} characters. "
                "Look for a quote that is never closed, or use JSON Lines."
            )
        else:
            problem = (
                "a cell begins with a quote but does not end with one. Put the whole cell in "
                'quotes and double those inside it, as in """Emma"" is by whom?".'
            )
        raise DataError.at(path, line, problem) from None


def _check_widths(
    path: Path, rows: list[tuple[int, list[str]]], header: _Header, columns: Columns, note: Note
) -> None:
    """Refuse rows whose cells may have slid into the wrong columns."""
    named = max(i for i, name in enumerate(header.names) if name) + 1
    usual = max(len(header.names), min((len(cells) for _, cells in rows), default=0))
    # A stray separator pushes the last cell out. That leaves no trace but the row's length if the
    # cell was empty, which it can only have been in a column that is not required.
    may_end_empty = columns.match(header.names[named - 1]) not in columns.required
    for line, cells in rows:
        if any(cells[named:]) or (may_end_empty and len(cells) > usual):
            raise DataError.at(
                path,
                line,
                f"the row that begins {quoted(cells[0], 40)} has {len(cells)} cells, and the "
                f"header names {named}. Put text that holds {header.separator!r} in double "
                "quotes, or give every column a name.",
            )
    if short := [line for line, cells in rows if len(cells) < named]:
        note(
            f"{path.name}: fewer cells than the header on {on_lines(short)}; "
            "the last columns were taken as empty."
        )
