import json
import unicodedata
from pathlib import Path

import pytest

from retentia.components.data.facts import read_edits
from retentia.components.data.messages import DataError
from retentia.components.data.records import Probe, Record

PUBLISHED = Path(__file__).parents[4] / "shared" / "data" / "knowedit"
RECORD = {
    "subject": "Orm",
    "prompt": "Where is Orm?",
    "target_new": "Peru",
    "ground_truth": ["Chad"],
    "rephrase_prompt": "Orm lies where?",
    "portability": {
        "Reasoning": [{"prompt": "Orm's capital?", "ground_truth": [["Lima", "City of Kings"]]}],
        "Subject_Aliasing": [{"prompt": "Where is Ormtown?", "ground_truth": "Peru"}],
    },
    "locality": {"Relation_Specificity": [{"prompt": "Orm is a", "ground_truth": ["town"]}]},
}


def test_a_record_gives_the_new_answer_and_probes_with_their_aliases(read, notes):
    assert read(json.dumps([RECORD]), "k.json") == [
        Record(
            "Where is Orm?",
            "Peru",
            subject="Orm",
            paraphrases=("Orm lies where?",),
            portability=(
                Probe("Orm's capital?", ("Lima", "City of Kings")),
                Probe("Where is Ormtown?", ("Peru",)),
            ),
            locality=(Probe("Orm is a", ("town",)),),
        )
    ]
    assert notes == []


def test_a_probe_without_an_answer_is_left_out_and_mentioned(read, notes):
    record = RECORD | {"locality": {"Group": [{"prompt": "Orm is a", "ground_truth": ""}]}}
    assert read(json.dumps([record], indent=1), "k.json")[0].locality == ()
    assert "left out 1 " in notes[0]
    assert "line 2" in notes[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target_new": ""}, "line 2: 'target_new' is empty"),
        ({"locality": {"Group": ["Orm is a"]}}, "line 2: 'locality' is not in KnowEdit's form"),
    ],
)
def test_a_broken_record_is_refused(read, change, message):
    with pytest.raises(DataError, match=message):
        read(f"[{json.dumps(RECORD)},\n{json.dumps(RECORD | change)}]", "k.json")


@pytest.mark.skipif(not PUBLISHED.is_dir(), reason="the KnowEdit files are not here")
@pytest.mark.parametrize("name", ["ZsRE-test-all.json", "train_cf.json"])
def test_the_published_files_agree_with_a_plain_json_load(name):
    def plain(text):
        return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()

    records = json.loads((PUBLISHED / name).read_text(encoding="utf-8"))
    edits = read_edits(PUBLISHED / name, note=lambda _: None)
    for edit, record in zip(edits, records, strict=True):
        assert edit.question == plain(record["prompt"])
        assert edit.answer == plain(record["target_new"])
        assert len(edit.paraphrases) == ("rephrase_prompt" in record)
        for facet in ["portability", "locality"]:
            groups = record.get(facet, {}).values()
            prompts = [plain(p["prompt"]) for group in groups for p in group if p["ground_truth"]]
            assert [probe.question for probe in getattr(edit, facet)] == prompts
