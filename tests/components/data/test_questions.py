import pytest

from retentia.components.data.messages import DataError
from retentia.components.data.questions import read_questions


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.txt", "\ufeffWhy, then?\r\n\r\n Who? \r\n"),
        ("q.csv", 'Question\n"Why, then?"\nWho?\n'),
        ("q.jsonl", '{"question": "Why, then?"}\n{"question": "Who?"}\n'),
    ],
)
def test_questions_are_lines_or_a_column(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_questions(tmp_path / name) == ["Why, then?", "Who?"]


def test_a_file_without_questions_is_refused(tmp_path):
    (tmp_path / "q.txt").write_text("\n\n")
    with pytest.raises(DataError, match="empty"):
        read_questions(tmp_path / "q.txt")
