"""xlsx workbooks, a row at a time: finding the sheet, and reading its cells as they are shown."""

import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path
from typing import IO
from xml.etree.ElementTree import Element

from openpyxl.cell.read_only import EMPTY_CELL, ReadOnlyCell
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import get_column_letter
from openpyxl.utils.cell import coordinate_to_tuple
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.xml.functions import iterparse

from retentia.components.data.columns import (
    HEADER_SEARCH_LINES,
    Columns,
    Header,
    choose_header,
    note_titles,
    records_below,
)
from retentia.components.data.messages import DataError, Note, listing, on_lines, quoted
from retentia.components.data.number_formats import UnknownSpellingError, shown
from retentia.components.data.text import check_size, unify_line_ends

_RETYPE = "format the cell as Text and type it again."
_CONTROL_CHARACTER = re.compile("_x(00[01][0-9A-F])_")  # as Excel writes a carriage return

Rows = Iterator[Sequence[ReadOnlyCell]]


@dataclass
class SheetFeatures:
    """What openpyxl does not tell about a worksheet when it streams the values."""

    merged: list[CellRange] = field(default_factory=list)
    hidden_rows: set[int] = field(default_factory=set)
    uncalculated: set[tuple[int, int]] = field(default_factory=set)  # rows and columns, from 1


def split_workbook(
    path: Path, stream: IO[bytes], layouts: Sequence[Columns], sheet: str | None, note: Note
) -> tuple[Columns, Iterator[tuple[int, dict[str, str]]]]:
    """The layout, and each row that is not empty: its number, and its cells by column."""
    with _reading(path):
        check_size(path, sum(part.file_size for part in zipfile.ZipFile(stream).infolist()))
        book = ExcelReader(stream, read_only=True, data_only=True, keep_links=False)
        book.read()
    name, header = _choose_sheet(path, book, layouts, sheet, note)
    with _reading(path):
        settings = book.archive.read(book.parser.workbook_part_name)
        part = next(link.target for own, link in book.parser.find_sheets() if own.name == name)
        features = _scan_sheet(
            book.archive.open(part), placeholders=b'fullCalcOnLoad="1"' in settings
        )
    rows = _rows(path, book, name)
    note_titles(path, ["".join(map(_raw, row)) for row in islice(rows, header.line)][:-1], note)
    texts = _texts(path, rows, header, features, note)
    return header.columns, records_below(path, header, texts, note)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions that it skips
            yield
    except DataError:
        raise
    except Exception as error:  # openpyxl lets out whatever its parsers raise
        problem = (
            f"this is no xlsx workbook, or a damaged one ({quoted(str(error), 80)}). "
            "Save it again as an Excel Workbook or as CSV UTF-8. Unpack a zip archive."
        )
        raise DataError.at(path, None, problem) from None


def _rows(path: Path, book: ExcelReader, name: str) -> Rows:
    """Every row from the first, the empty ones too."""
    sheet = book.wb[name]
    sheet.reset_dimensions()  # where a writer states too few, the rest would be cut off
    rows = sheet.iter_rows()
    while True:
        with _reading(path):
            batch = list(islice(rows, HEADER_SEARCH_LINES))
        if not batch:
            return
        yield from batch


def _choose_sheet(
    path: Path, book: ExcelReader, layouts: Sequence[Columns], wanted: str | None, note: Note
) -> tuple[str, Header]:
    """The sheet `wanted`, or else the only visible one that has the columns."""
    sheets = book.wb.worksheets
    names = [sheet.title for sheet in sheets if sheet.sheet_state == "visible"]
    if wanted is not None:
        names = [x.title for x in sheets if x.title.strip().casefold() == wanted.strip().casefold()]
        if not names:
            found = listing([quoted(sheet.title) for sheet in sheets])
            raise DataError.at(path, None, f"there is no sheet {wanted!r}. Choose from {found}.")
    headers = {}
    for name in names:
        top = enumerate(islice(_rows(path, book, name), HEADER_SEARCH_LINES), 1)
        if header := choose_header(Header.of(n, map(_raw, row), layouts) for n, row in top):
            headers[name] = header
    if not headers:
        problem = f"there is nothing in the first {HEADER_SEARCH_LINES} rows. Put the table there."
        raise DataError.at(path, None, problem)
    fitting = [name for name, header in headers.items() if header.complete]
    if not fitting:
        name = max(headers, key=lambda name: headers[name].resemblance)
        raise headers[name].refusal(path, f"This is the sheet {quoted(name)}.")
    if len(fitting) > 1:
        problem = (
            f"the sheets {listing([quoted(name) for name in fitting])} each have the columns. "
            "Choose one with the option `sheet` of data.edits, or save it as a file of its own."
        )
        raise DataError.at(path, None, problem)
    if wanted is None and (others := [x.title for x in sheets if x.title != fitting[0]]):
        note(f"{path.name}: read the sheet {fitting[0]!r}, not {listing([*map(quoted, others)])}.")
    return fitting[0], headers[fitting[0]]


def _texts(
    path: Path, rows: Rows, header: Header, features: SheetFeatures, note: Note
) -> Iterator[tuple[int, list[str]]]:
    """Only the cells of the wanted columns have to be readable."""
    wanted = {position + 1 for position in header.positions(path)}
    spans = _spans(path, header, wanted, features)
    carried: dict[int, tuple[int, str]] = {}  # by column: a merged cell's last row, and its text
    typed, filled, hidden = [], [], []
    for number, row in zip(count(header.line + 1), rows):
        cells = [*row, *[EMPTY_CELL] * (max(wanted) - len(row))]
        texts = [_raw(cell) for cell in cells]
        for column in sorted(wanted):
            cell, place = cells[column - 1], f"{get_column_letter(column)}{number}"
            if (number, column) in features.uncalculated:
                problem = (
                    f"cell {place} holds a formula whose result is not stored. Open the workbook "
                    "in a spreadsheet and save it, or write the value as text."
                )
                raise DataError.at(path, number, problem)
            texts[column - 1] = text = _text(path, number, place, cell)
            if text and not isinstance(cell.value, str | bool) and not _is_plain(cell.value, text):
                typed.append(f"{place} as {text!r}")
        above = {column: text for column, (last, text) in carried.items() if last >= number}
        carried |= {column: (last, texts[column - 1]) for column, last in spans.get(number, ())}
        if any(text for column, text in enumerate(texts, 1) if column not in above):
            filled += [number] * any(above.values())
            hidden += [number] * (number in features.hidden_rows)
            yield number, [above.get(column, text) for column, text in enumerate(texts, 1)]
    if typed:
        note(
            f"{path.name}: read numbers and dates as an English spreadsheet shows them: "
            f"{listing(typed)}. For another spelling, {_RETYPE}"
        )
    if filled:
        note(f"{path.name}: merged cells above also count for {on_lines(filled, path)}.")
    if hidden:
        note(f"{path.name}: read the hidden {on_lines(hidden, path)} too.")


def _spans(
    path: Path, header: Header, wanted: set[int], features: SheetFeatures
) -> dict[int, list[tuple[int, int]]]:
    """By their first row, the column and the last row of the cells that are merged downwards."""
    spans = defaultdict(list)
    for merged in features.merged:
        if merged.min_row > header.line:
            if any(merged.min_col < column <= merged.max_col for column in wanted):
                problem = (
                    f"the cells {merged.coord} are merged across columns, so their text belongs to "
                    "no one column. Unmerge them, or remove the row if it is a heading."
                )
                raise DataError.at(path, merged.min_row, problem)
            if merged.min_col in wanted:
                spans[merged.min_row].append((merged.min_col, merged.max_row))
    return spans


def _text(path: Path, row: int, place: str, cell: ReadOnlyCell) -> str:
    if cell.data_type == "e":
        problem = f"cell {place} holds the error {cell.value}. Mend its formula, or {_RETYPE}"
        raise DataError.at(path, row, problem)
    if cell.value is None or isinstance(cell.value, str):
        return _raw(cell)
    try:
        with _reading(path):
            number_format = cell.number_format
        return shown(cell.value, number_format)
    except UnknownSpellingError as error:
        raise DataError.at(path, row, f"cell {place} holds {error}. To fix it, {_RETYPE}") from None


def _is_plain(value: object, text: str) -> bool:
    """A whole number is spelt the same everywhere."""
    return isinstance(value, int) and text == str(value)


def _raw(cell: ReadOnlyCell) -> str:
    text = "" if cell.value is None else str(cell.value)
    return unify_line_ends(_CONTROL_CHARACTER.sub(lambda x: chr(int(x[1], 16)), text)).strip()


def _scan_sheet(xml: IO[bytes], *, placeholders: bool) -> SheetFeatures:
    """With `placeholders`, the workbook's writer put 0 for the results that it did not compute."""
    features, row = SheetFeatures(), 0
    for _, element in iterparse(xml):
        tag = element.tag.rpartition("}")[2]
        if tag == "mergeCell":
            features.merged.append(CellRange(element.get("ref")))
        elif tag == "row":
            row, column = int(element.get("r", row + 1)), 0
            if element.get("hidden") in ("1", "true"):
                features.hidden_rows.add(row)
            for cell in element:
                column = coordinate_to_tuple(cell.get("r"))[1] if cell.get("r") else column + 1
                if _lacks_result(cell, placeholders):
                    features.uncalculated.add((row, column))
            element.clear()
    return features


def _lacks_result(cell: Element, placeholders: bool) -> bool:
    parts = {part.tag.rpartition("}")[2]: part.text for part in cell}
    if "f" not in parts or "is" in parts:
        return False
    is_empty_text = cell.get("t") == "str" and "v" in parts
    return (placeholders and parts["v"] == "0") if parts.get("v") else not is_empty_text
