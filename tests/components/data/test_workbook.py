import io
import random
import zipfile
from datetime import date, datetime, time, timedelta

import pytest
from openpyxl import Workbook

from retentia.components.data.messages import DataError
from retentia.components.data.records import Record

HEADER = ["question", "answer"]


def book(*rows):
    workbook = Workbook()
    for row in rows:
        workbook.active.append(row)
    return workbook


def saved(workbook, old=b"", new=b""):
    """Its bytes, with a replacement in its XML for what only other programs write."""
    plain, changed = io.BytesIO(), io.BytesIO()
    workbook.save(plain)
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(changed, "w", 8) as target:
        assert any(old in source.read(name) for name in source.namelist())
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    return changed.getvalue()


def typed(value, number_format):
    workbook = book(HEADER, ["Q?", value])
    workbook.active["B2"].number_format = number_format
    return saved(workbook)


def test_text_below_a_title_stays_text(read, notes):
    rows = [["My facts"], [], [None, " Prompt", "TARGET"], [None, "Q?", "007"], []]
    workbook = book(*rows, [None, "R?", 1998], [None, "S?", True])
    workbook.active.merge_cells("A1:C1")
    assert read(saved(workbook), "f.xlsx") == [
        Record("Q?", "007"),
        Record("R?", "1998"),
        Record("S?", "TRUE"),
    ]
    assert notes == ["f.xlsx: skipped row 1, above the header."]


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (7, "000", "007"),
        (1.5, "0.00", "1.50"),
        (2.675, "0.00", "2.68"),
        (0.1 + 0.2, "General", "0.3"),
        (0.00001, "General", "0.00001"),
        (0.07, "0%", "7%"),
        (0.125, "0.0%", "12.5%"),
        (-1234567.5, "#,##0.00", "-1,234,567.50"),
        (-5, '"$"#,##0.00_);[Red]\\("$"#,##0.00\\)', "($5.00)"),
        (12, "#,##0.00\\ [$€-407]", "12.00 €"),
        (3, '0" kg"', "3 kg"),
        (21341234, "00000\\-0000", "02134-1234"),
        (date(2024, 1, 2), "yyyy\\-mm\\-dd;@", "2024-01-02"),
        (date(2024, 1, 2), "DD.MM.YYYY", "02.01.2024"),
        (date(2024, 1, 2), "[$-409]dddd, mmmm d, yyyy", "Tuesday, January 2, 2024"),
        (datetime(2024, 1, 2, 3, 4, 5), "yyyy-mm-dd hh:mm:ss", "2024-01-02 03:04:05"),
        (time(12, 30), "h:mm", "12:30"),
        (time(0, 5), "h:mm AM/PM", "12:05 AM"),
    ],
)
def test_a_typed_cell_is_read_as_it_is_shown(read, notes, value, number_format, text):
    assert read(typed(value, number_format), "f.xlsx")[0].answer == text
    assert f"B2 as {text!r}" in notes[0]


@pytest.mark.parametrize(
    ("value", "number_format", "cause"),
    [
        (date(2024, 1, 2), "mm-dd-yy", "the date 2024-01-02"),
        (date(2024, 3, 1), "d-mmm", "the date 2024-03-01"),
        (date(2024, 3, 1), "[$-407]d. mmmm yyyy", "the date 2024-03-01"),
        (date(2024, 3, 1), "[$-F800]dddd, mmmm dd, yyyy", "the date 2024-03-01"),
        (timedelta(hours=25), "[h]:mm:ss", "a duration"),
        (1234567890123456789, "General", "keeps only 15 digits"),
        (0.5, "# ?/?", "0.5 in the format"),
        (1200, "0.00E+00", "1200 in the format"),
        (1200, "#,##0,", "1200 in the format"),
        ("#N/A", "General", "the error #N/A"),
        ("=1+1", "General", "a formula whose result is not stored"),
    ],
)
def test_a_cell_whose_spelling_is_unknown_is_refused(read, value, number_format, cause):
    with pytest.raises(DataError, match=f"f.xlsx, row 2: cell B2 holds .*{cause}"):
        read(typed(value, number_format), "f.xlsx")


def test_a_formula_gives_its_stored_result_but_not_a_writers_placeholder(read):
    workbook = book([*HEADER, "remark"], ["Q?", "=1+1", "#REF!"])
    assert read(saved(workbook, b"<v></v>", b"<v>2</v>"), "f.xlsx") == [Record("Q?", "2")]
    with pytest.raises(DataError, match="result is not stored"):
        read(saved(workbook, b"<v></v>", b"<v>0</v>"), "f.xlsx")


def test_cells_merged_downwards_count_for_each_row_and_across_are_refused(read, notes):
    workbook = book([*HEADER, "subject"], ["Q?", "A", "Orm"], ["R?", "B"], ["S?", "C"])
    workbook.active.merge_cells("C2:C3")
    workbook.active.row_dimensions[4].hidden = True
    assert [edit.subject for edit in read(saved(workbook), "f.xlsx")] == ["Orm", "Orm", None]
    assert "also count for row 3" in notes[0] and "hidden row 4" in notes[1]
    workbook.active.merge_cells("A4:B4")
    with pytest.raises(DataError, match="row 4: the cells A4:B4 are merged across"):
        read(saved(workbook), "f.xlsx")


def test_the_sheet_is_the_one_with_the_columns_or_else_must_be_named(read, notes):
    workbook = book(["Read me first"])

    def add(name):
        sheet = workbook.create_sheet(name)
        sheet.append(HEADER)
        sheet.append(["Q?", name])
        return saved(workbook)

    assert read(add("Old"), "f.xlsx") == [Record("Q?", "Old")]
    assert notes == ["f.xlsx: read the sheet 'Old', not 'Sheet'."]
    content = add("New")
    assert read(content, "f.xlsx", sheet="new") == [Record("Q?", "New")]
    for sheet, message in {None: "'Old', 'New' each have", "Nwe": "no sheet 'Nwe'"}.items():
        with pytest.raises(DataError, match=message):
            read(content, "f.xlsx", sheet=sheet)


def test_rows_beyond_a_wrongly_stated_size_are_read(read):
    content = saved(book(HEADER, ["Q?", "A"], ["R?", "B_x000D_\nC"]), b"A1:B3", b"A1:A2")
    assert read(content, "f.xlsx") == [Record("Q?", "A"), Record("R?", "B\nC")]


def test_the_size_limit_holds_for_the_unpacked_workbook(read, monkeypatch):
    content = saved(book(HEADER, ["Q?", "A" * 30_000]))
    monkeypatch.setattr("retentia.components.data.text.MOST_BYTES", 2 * len(content))
    with pytest.raises(DataError, match="unpacked, the file is larger"):
        read(content, "f.xlsx")


def test_a_damaged_workbook_is_refused_or_read_whole(read):
    rng, content = random.Random(0), saved(book(HEADER, ["Q?", "A"]))
    for _ in range(20):
        data = bytearray(content)
        data[rng.randrange(len(data))] ^= 0xFF
        try:
            assert read(bytes(data), "f.xlsx") == [Record("Q?", "A")]
        except DataError as error:
            assert "f.xlsx" in str(error)
