import json

import pytest

from retentia.components.data.edits import load_edits, save_records
from retentia.components.data.records import Probe, Record

REWRITE = {
    "prompt": "The seat of {} is",
    "relation_id": "P36",
    "target_new": {"str": "Selwick", "id": "Q1"},
    "target_true": {"str": "Orm", "id": "Q2"},
    "subject": "Vale",
}


def file(**changes):
    record = {
        "case_id": 7,
        "pararel_idx": 9,
        "requested_rewrite": REWRITE | changes,
        "paraphrase_prompts": ["It rained. Vale is ruled from"],
        "neighborhood_prompts": ["The seat of Tes is"],
        "attribute_prompts": ["The seat of Ost is"],
        "generation_prompts": ["Vale's seat has"],
    }
    return json.dumps([record], indent=2)


def test_a_record_becomes_an_edit_that_keeps_the_former_answer(read, notes, tmp_path):
    expected = Record(
        "The seat of Vale is",
        "Selwick",
        subject="Vale",
        paraphrases=("It rained. Vale is ruled from",),
        locality=(Probe("The seat of Tes is", ("Orm",)),),
        former="Orm",
    )
    save_records(read(file(), "counterfact.json"), tmp_path)
    assert load_edits(tmp_path) == [expected]
    assert not notes


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"prompt": "The seat is"}, "'prompt' has no {}"),
        ({"subject": " "}, "'subject' is empty"),
        ({"target_new": "Selwick"}, "'target_new' is not in CounterFact's form"),
        ({"target_true": {"id": "Q2"}}, "'target_true' is not in CounterFact's form"),
    ],
)
def test_a_broken_record_is_refused_with_its_line(read, changes, message):
    with pytest.raises(ValueError, match=f"line 2: {message}"):
        read(file(**changes), "counterfact.json")
