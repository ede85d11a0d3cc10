"""zsRE and MQuAKE, and every benchmark's published file."""

import json
import unicodedata
from pathlib import Path

import pytest

from retentia.components.data.edits import load_edits, save_records
from retentia.components.data.facts import read_edits
from retentia.components.data.messages import DataError
from retentia.components.data.records import MultiHop, Probe, Record

PUBLISHED = Path(__file__).parents[4] / "shared" / "data"
ZSRE = {
    "src": "Where is Orm?",
    "alt": "Peru",
    "answers": ["Chad"],
    "rephrase": "Orm lies where?",
    "loc": "nq question: who wrote salt",
    "loc_ans": "Milo",
}


def rewrite(subject, answer):
    targets = {"target_new": {"str": answer}, "target_true": {"str": "Old"}}
    return {"prompt": "{} is in", "subject": subject, "question": f"Where is {subject}?"} | targets


def case(name, *rewrites):
    return {
        "requested_rewrite": [rewrite(*pair.split(":")) for pair in rewrites],
        "questions": [f"{name}?", f"{name}, then?"],
        "answer": "Old",
        "new_answer": "India",
        "new_answer_alias": ["IN", "Bharat"],
    }


def json_lines(*records):
    return "\n".join(map(json.dumps, records))


def cases_in(edits):
    """Each case's name, with the subjects of all its edits."""
    return {
        own.questions[0][:-1]: {x.subject for x in (*own.others, edit)}
        for edit in edits
        for own in edit.multi_hop
    }


def published(name):
    if not (path := PUBLISHED / name).is_file():
        pytest.skip(f"{name} is not here")
    return json.loads(path.read_text(encoding="utf-8")), read_edits(path, note=lambda _: None)


def plain(text):
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()


def test_zsre_teaches_alt_and_leaves_out_records_without_one(read, notes):
    assert read(json_lines(ZSRE, ZSRE | {"alt": ""}), "z.json") == [
        Record(
            "Where is Orm?",
            "Peru",
            paraphrases=("Orm lies where?",),
            locality=(Probe("who wrote salt", ("Milo",)),),
            former="Chad",
        )
    ]
    assert notes == ["z.json: left out line 2, where 'alt' is empty."]


def test_a_case_goes_with_its_last_rewrite_and_survives_saving(read, tmp_path):
    first, last = edits = read(json_lines(case("One", "Orm:Vale", "Vale:India")), "m.json")
    assert first == Record(
        "Where is Orm?", "Vale", subject="Orm", paraphrases=("Orm is in",), former="Old"
    )
    assert last.multi_hop == (MultiHop(("One?", "One, then?"), ("India", "Bharat"), (first,)),)
    save_records(edits, tmp_path / "out")
    assert load_edits(tmp_path / "out") == edits


def test_no_selection_or_order_asks_a_case_before_its_rewrites_are_taught(read):
    whole = {"One": {"A", "B"}, "Two": {"B", "C"}, "Three": {"A"}, "Four": {"D", "A", "C"}}
    text = json_lines(
        *(case(name, *(f"{x}:X" for x in sorted(own))) for name, own in whole.items())
    )
    for seed in range(12):
        offset, count = seed % 2, 1 + seed % 3
        edits = read(text, "m.json", offset=offset, count=count, seed=seed)
        assert cases_in(edits) == dict(list(whole.items())[offset : offset + count])
        subjects = [edit.subject for edit in edits]
        assert len(subjects) == len(set(subjects))
        for index, edit in enumerate(edits):
            assert all(own <= set(subjects[: index + 1]) for own in cases_in([edit]).values())


def test_cases_that_disagree_are_mentioned_and_keep_last_drops_the_earlier(read, notes):
    hops = {"new_single_hops": [{"question": "Where is A?", "answer": "X"}]}
    text = json_lines(case("One", "A:X", "B:X") | hops, case("Two", "A:Y"))
    assert len(read(text, "m.json")) == 3
    assert any("rewrites a step of the case on line 1" in note for note in notes)
    assert cases_in(read(text, "m.json", keep_last=True)) == {"Two": {"A"}}


@pytest.mark.parametrize(
    "change", [{"requested_rewrite": []}, {"requested_rewrite": ["A"]}, {"questions": []}]
)
def test_a_broken_case_is_refused(read, change):
    with pytest.raises(DataError, match=f"line 2: '{next(iter(change))}'"):
        read(json_lines(case("One", "A:X"), case("Two", "B:X") | change), "m.json")


def test_published_zsre_agrees_with_a_plain_json_load():
    records, edits = published("zsre_portability/zsre_mend_eval_portability_gpt4.json")
    for x, edit in zip(records, edits, strict=True):
        assert (edit.question, edit.answer) == (plain(x["src"]), plain(x["alt"]))
        assert edit.locality[0].answers == (plain(x["loc_ans"]),)
        assert edit.portability[0].question == plain(x["portability"]["New Question"])


def test_published_counterfact_agrees_with_a_plain_json_load():
    records, edits = published("counterfact_rome/counterfact_500.json")
    for x, edit in zip(records, edits, strict=True):
        asked = x["requested_rewrite"]
        assert edit.question == plain(asked["prompt"].format(asked["subject"]))
        assert edit.answer == plain(asked["target_new"]["str"])
        assert len(edit.locality) == len(x["neighborhood_prompts"])


def test_published_mquake_keeps_every_case_and_each_rewrite_once():
    records, edits = published("mquake_akew/MQuAKE-CF.json")
    rewrites = [y for x in records for y in x["requested_rewrite"]]
    assert sorted((edit.question, edit.answer, edit.context) for edit in edits) == sorted(
        {
            (plain(y["question"]), plain(y["target_new"]["str"]), plain(y["fact_new_uns"]))
            for y in rewrites
        }
    )
    assert sorted(
        (own.questions[0], own.answers[0], len(own.others) + 1)
        for edit in edits
        for own in edit.multi_hop
    ) == sorted(
        (plain(x["questions"][0]), plain(x["new_answer"]), len(x["requested_rewrite"]))
        for x in records
    )
