import json

import pytest

from retentia.components.data.edits import load_edits, save_records
from retentia.components.data.records import Probe, Record

FULL = Record(
    question="Où est\u2028Zoë?",
    answer="007",
    aliases=("seven",),
    subject="Zoë",
    context="One.\nTwo.",
    paraphrases=("Where?",),
    portability=(Probe("Near?", ("a", "b")),),
    locality=(Probe("Age?", ("9",)),),
)


def test_saved_edits_load_as_they_were(tmp_path):
    edits = [FULL, Record("Q?", "A")]
    save_records(edits, tmp_path)
    assert load_edits(tmp_path) == edits


def test_a_record_without_its_tests_keeps_all_else():
    assert len(FULL.test_questions) == 3
    assert FULL.without_tests() == Record(FULL.question, "007", ("seven",), "Zoë", "One.\nTwo.")


def test_a_folder_in_format_1_opens(tmp_path):
    (tmp_path / "edits.json").write_text('{"format_version": 1, "records": 1}')
    (tmp_path / "edits.jsonl").write_text(
        '{"question": "Q?", "answer": "A", "aliases": ["B"], "subject": null, "context": "C", '
        '"paraphrases": ["P?"], "portability": [], '
        '"locality": [{"question": "L?", "answers": ["M"]}]}\n'
    )
    expected = Record(
        "Q?", "A", ("B",), None, "C", paraphrases=("P?",), locality=(Probe("L?", ("M",)),)
    )
    assert load_edits(tmp_path) == [expected]


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ({"format_version": 99, "records": 1}, "format 99.*Upgrade"),
        ({"format_version": 1, "records": 2}, "1 records where 2"),
    ],
)
def test_a_newer_or_incomplete_folder_is_refused(tmp_path, manifest, message):
    save_records([FULL], tmp_path)
    (tmp_path / "edits.json").write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match=message):
        load_edits(tmp_path)


def test_another_stages_folder_is_refused_with_the_fix(tmp_path):
    with pytest.raises(ValueError, match=r"uses data\.edits"):
        load_edits(tmp_path)
