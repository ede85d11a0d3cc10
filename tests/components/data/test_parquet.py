import gzip
import io
from datetime import date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from retentia.components.data.messages import DataError
from retentia.components.data.records import Probe, Record


def parquet(**columns):
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("column", "text", "noted"),
    [
        (pa.array(["007"]), "007", False),
        (pa.array(["NA"]).dictionary_encode(), "NA", False),
        (pa.array(["Zoë".encode()]), "Zoë", False),
        (pa.array([2**63 - 1]), "9223372036854775807", False),
        (pa.array([Decimal("1.50")]), "1.50", False),
        (pa.array([1998.0]), "1998", True),
        (pa.array([0.1], pa.float32()), "0.1", True),
        (pa.array([date(2024, 1, 2)]), "2024-01-02", True),
        (pa.array([datetime(2024, 1, 2)], pa.timestamp("ns")), "2024-01-02", True),
        (pa.array([datetime(2024, 1, 2, 3, 4)]), "2024-01-02 03:04:00", True),
    ],
)
def test_a_typed_column_is_text_with_a_note_if_its_spelling_is_lost(
    read, notes, column, text, noted
):
    assert read(parquet(question=["Q?"], answer=column), "f.parquet") == [Record("Q?", text)]
    assert [f"Row 1 reads {text!r}" in note for note in notes] == [True] * noted


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (1.2345678901234567e18, "too large"),
        (timedelta(days=1), "no one spelling"),
        (b"\xff", "not UTF-8"),
        (float("nan"), "is empty"),
    ],
)
def test_a_value_without_a_text_is_refused(read, value, cause):
    with pytest.raises(DataError, match=f"f.parquet, row 1: 'answer' .*{cause}"):
        read(parquet(question=["Q?"], answer=[value]), "f.parquet")


def test_nested_columns_and_empty_rows_are_read_as_in_json(read):
    locality = {"Group": [{"prompt": "When?", "ground_truth": [1873]}]}
    content = parquet(prompt=[None, "Q?"], target_new=[None, "A"], locality=[None, locality])
    assert read(gzip.compress(content), "f.parquet.gz") == [
        Record("Q?", "A", locality=(Probe("When?", ("1873",)),))
    ]


def test_a_file_that_is_cut_short_or_unpacks_beyond_the_limit_is_refused(read, monkeypatch):
    content = parquet(question=["Q" * 1000] * 1000, answer=["A"] * 1000)
    with pytest.raises(DataError, match="damaged or cut short"):
        read(content[:-20], "f.parquet")
    monkeypatch.setattr("retentia.components.data.text.MOST_BYTES", 100_000)
    with pytest.raises(DataError, match="unpacked, the file is larger"):
        read(content, "f.parquet")
