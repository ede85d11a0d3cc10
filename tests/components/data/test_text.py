"""Text of any length comes back as it was written, or is refused with its line."""

import random

import pytest

from retentia.components.data.messages import DataError
from retentia.components.data.text import CHUNK, read_text

MARKED = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]
UNMARKED = ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
WESTERN = [*"Wo?`|,; \n", "é", "“", "€", "Zoë", "on-p"]


def read(tmp_path, content):
    (path := tmp_path / "a.txt").write_bytes(content)
    notes = []
    return read_text(path, notes.append), notes


@pytest.mark.parametrize("encoding", MARKED + UNMARKED)
def test_short_unicode_is_never_taken_for_another_encoding(tmp_path, encoding):
    draws = random.Random(0)
    for _ in range(100):
        first = draws.choice("Wé{" if encoding in UNMARKED else "Wé“字🙂")
        text = first + "".join(draws.choices([*WESTERN, "字", "Паром"], k=draws.randint(1, 8)))
        assert read(tmp_path, text.encode(encoding)) == (text, [])


@pytest.mark.parametrize("encoding", UNMARKED)
def test_wide_text_without_a_mark_is_read_if_it_is_mostly_latin(tmp_path, encoding):
    text = "“Hello,” she said 🙂\n"
    assert read(tmp_path, text.encode(encoding)) == (text, [])


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_other_wide_text_without_a_mark_is_refused(tmp_path, encoding):
    with pytest.raises(DataError, match="Save it as UTF-8"):
        read(tmp_path, "日本の首都は東京です\n".encode(encoding))


def test_one_accent_far_into_a_file_decides_its_encoding(tmp_path):
    text = "plain\n" * CHUNK + "by Zoë, at last\n"
    assert read(tmp_path, text.encode()) == (text, [])
    found, [note] = read(tmp_path, text.encode("cp1252"))
    assert found == text and f"'Zoë' on line {CHUNK + 1}" in note


def test_mixed_encodings_are_refused_however_far_apart_they_lie(tmp_path):
    utf_8, western, between = "Zoë\n".encode(), "Zoë\n".encode("cp1252"), b"plain\n" * CHUNK
    with pytest.raises(DataError, match=f"line {CHUNK + 2}: .*not valid UTF-8"):
        read(tmp_path, utf_8 + between + western)
    with pytest.raises(DataError, match=r"line 1: .*not valid UTF-8"):
        read(tmp_path, western + between + utf_8)
