"""The recall and QASPER formats, and their scores."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from retentia.components.data.messages import DataError
from retentia.components.long_context.documents import (
    read_cloze,
    read_extraction,
    read_qasper,
    token_f1,
)

BLANK = {"unanswerable": False, "extractive_spans": [], "yes_no": None, "free_form_answer": ""}


def asked(question, *answers):
    return {"question": question, "answers": [{"answer": BLANK | x} for x in answers]}


PAPER = {
    "title": "On moss",
    "abstract": "Moss grows.",
    "full_text": [{"section_name": None, "paragraphs": ["We grew it.", "It was slow."]}],
    "qas": [
        asked("Where?", {"extractive_spans": ["rock", "bark"]}, {"free_form_answer": "in a wood"}),
        asked("Is it fast?", {"yes_no": False}),
        asked("Who paid?", {"unanswerable": True}),
    ],
}


def by_column(records):
    return {key: [record[key] for record in records] for key in records[0]}


def written(path, value):
    path.write_text(json.dumps(value))
    return path


def test_extraction_is_right_if_the_first_line_contains_the_value(tmp_path):
    row = {"key": "year", "value": 1999, "text": "Year: 1999\nSummary\nyear: "}
    (question,) = read_extraction(written(tmp_path / "a.jsonl", row), "swde", print)
    assert question.raw and question.text == "Year: 1999\nSummary\nyear:"
    assert [question.score(x) for x in (" (1999)", " 1998", " none\n1999")] == [1, 0, 0]


def test_a_cloze_is_asked_once_and_takes_any_of_its_answers(tmp_path):
    row = {"context": "Tes is a river. It is", "question": "It is", "answers": ["Tes", "a river"]}
    (question,) = read_cloze(written(tmp_path / "a.jsonl", row), "nq", print)
    assert question.text == "Tes is a river. It is"
    assert [question.score(x) for x in (" TES", " a river.", " a lake")] == [1, 1, 0]


def test_the_release_and_the_hub_table_of_qasper_give_the_same_questions(tmp_path):
    qas = by_column([x | {"answers": by_column(x["answers"])} for x in PAPER["qas"]])
    row = PAPER | {"full_text": by_column(PAPER["full_text"]), "qas": qas}
    pq.write_table(pa.Table.from_pylist([row]), table := tmp_path / "a.parquet")
    for path in (
        written(tmp_path / "a.json", {"1": PAPER}),
        written(tmp_path / "a.jsonl", row),
        table,
    ):
        questions = read_qasper(path, "qasper", print)
        answers = [("rock, bark", "in a wood"), ("No",), ("Unanswerable",)]
        assert [x.answers for x in questions] == answers
        assert questions[0].text.startswith("On moss\n\nMoss grows.\n\nWe grew it.\n\nIt was slow.")
        assert [questions[0].score(x) for x in ("In the wood.\nOr not", "rock", "sea")] == [
            1,
            2 / 3,
            0,
        ]


def test_f1_counts_repeated_words_as_often_as_both_have_them():
    precision, recall = 2 / 4, 2 / 3
    expected = 2 * precision * recall / (precision + recall)
    assert token_f1("The cat, cat; cat sat", "a cat sat down") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (
            read_qasper,
            {"7": {"title": "x"}},
            "paper 7: this is no QASPER paper .it lacks 'abstract'",
        ),
        (read_qasper, {"7": PAPER | {"qas": [asked("Why?", {})]}}, "an answer is empty"),
        (read_qasper, {}, "no paper has a question"),
        (read_extraction, {"text": "x", "value": " "}, "line 1: 'text' or 'value' is blank"),
        (read_cloze, {"text": "x", "value": "y"}, "no 'context'"),
    ],
)
def test_a_file_of_another_shape_is_refused(read, content, message, tmp_path):
    with pytest.raises(DataError, match=message):
        read(written(tmp_path / "a.json", content), "task", print)
