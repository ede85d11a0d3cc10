import random

import pytest

from retentia.components.data.facts import read_edits
from retentia.components.data.records import Record

THIRTY = "question,answer\n" + "".join(f"Q{n}?,{n}\n" for n in range(1, 31))


def numbers(edits):
    return [int(edit.answer) for edit in edits]


def test_every_column_reaches_its_field(read):
    expected = [Record("Q?", "A", ("B", "C"), "S", "X.", paraphrases=("P?",))]
    assert (
        read("question,answer,paraphrase,subject,context,aliases\nQ?,A,P?,S,X.,B | C") == expected
    )
    line = (
        '{"question": "Q?", "answer": ["A", "B"], "aliases": ["C"], "paraphrase": ["P?"], '
        '"subject": "S", "context": "X."}'
    )
    assert read(line, "f.jsonl") == expected


def test_a_bar_in_an_answer_is_text(read):
    assert read("question,answer\nQ?,a|b")[0].answers == ("a|b",)


def test_offset_and_count_select_in_file_order(read):
    assert numbers(read(THIRTY)) == list(range(1, 31))
    assert numbers(read(THIRTY, offset=10, count=10)) == list(range(11, 21))
    assert numbers(read(THIRTY, offset=28)) == [29, 30]


def test_seeds_give_different_orders_and_zero_is_a_seed(read):
    orders = {tuple(numbers(read(THIRTY, seed=seed))) for seed in [None, 0, 0, 1, 2]}
    assert len(orders) == 4


def test_a_seed_orders_any_selection_as_it_orders_the_whole_file(read):
    rng = random.Random(0)
    for seed in range(50):
        offset = rng.randrange(30)
        count = rng.randint(1, 30 - offset)
        selected = numbers(read(THIRTY, offset=offset, count=count, seed=seed))
        assert sorted(selected) == list(range(offset + 1, offset + count + 1))
        assert selected == [n for n in numbers(read(THIRTY, seed=seed)) if n in selected]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"offset": 30}, "offset is 30, but the file has 30 records.*at most 29"),
        ({"count": 31}, "count is 31, but the file has 30 records.*at most 30"),
        ({"offset": 25, "count": 6}, "5 of them after offset 25"),
        ({"count": 0}, "count is 0"),
        ({"offset": -1}, "offset is -1"),
    ],
)
def test_a_selection_that_the_file_cannot_fill_is_refused(read, options, message):
    with pytest.raises(ValueError, match=message):
        read(THIRTY, **options)


@pytest.mark.parametrize(
    ("rows", "mention"),
    [
        ("Who?,Ann,\nwho ,Bo,", "contradictory answers to 'Who?' on lines 2, 3 ('Ann', 'Bo')"),
        ("Who?,Ann,\nWho?,ann,", "repeated questions, all kept and scored: 'Who?' on lines 2, 3"),
        ("Who?,Ann,\nWhy?,\x1b[32mSo,", "on line 3 holds a terminal's colour code"),
        ("Who?,Ann,\nWhy?,#NAME?,", "a spreadsheet's error"),
        ("Who?,Ann,\nWhy?,So,why", "the paraphrase is the question itself on line 3"),
        ('Who?,Ann,\n"Why?,So,\nSize 5",Big,', "holds a line break on line 3"),
    ],
)
def test_likely_slips_are_kept_and_mentioned_where_selected(read, notes, rows, mention):
    text = "question,answer,paraphrase\n" + rows
    read(text, count=1)
    assert notes == []
    assert len(read(text)) == 2
    assert len(notes) == 1
    assert mention in notes[0]


def test_notes_are_warnings_where_nobody_collects_them(tmp_path):
    (tmp_path / "f.csv").write_text("question,answer,source\nQ?,A,web\n")
    with pytest.warns(UserWarning, match="'source'"):
        read_edits(tmp_path / "f.csv")


@pytest.mark.parametrize(
    ("text", "noted"),
    [
        ("| Question | Answer |\n|:--|---|\n| Who? | Ann |\n", "dashes under the header on line 2"),
        ("Subject:,Geography\n\nPrompt,Response\nWho?,Ann\n", "line 1, above the header"),
    ],
)
def test_a_rule_or_a_title_is_neither_a_fact_nor_the_header(tmp_path, text, noted):
    (path := tmp_path / "facts.csv").write_text(text)
    edits = read_edits(path, note=(notes := []).append)
    assert [(edit.question, edit.answer) for edit in edits] == [("Who?", "Ann")]
    assert [noted in note for note in notes] == [True]
