from statistics import fmean

import pytest
import torch

from retentia.components.data.edits import save_records
from retentia.components.data.records import Probe, Record
from retentia.components.families.facts.counterfact import Preference, success_rates
from retentia.components.models.delta import merge_delta
from retentia.components.models.folder import save_edited
from retentia.pipelines.eval.counterfact import counterfact
from tests.pipelines.lessons import Recorder
from tests.tiny import tiny_model, tiny_tokenizer, write_tiny_model

NEAR = (Probe("Tes is in", ("the",)), Probe("Ost lies in", ("the",)))
EDITS = [
    Record("Orm is in", "Vale", paraphrases=("Orm lies in",), locality=NEAR, former="the"),
    Record("Salt is a", "book", paraphrases=("Salt, a", "What is Salt? A"), former="river"),
]
DELTA = {"1.down_proj.left": torch.eye(32), "1.down_proj.right": torch.eye(32, 48)}


@pytest.fixture
def score(tmp_path):
    def run(deltas, edits=EDITS, **kind):
        before = after = write_tiny_model(tmp_path / "before")
        if deltas:
            save_edited(after := tmp_path / "after", before, deltas, **kind)
        save_records(edits, tmp_path / "edits")
        ctx = Recorder(tmp_path, tmp_path / "parts")
        counterfact(ctx, before, after, tmp_path / "edits", dtype="float32")
        return ctx

    return run


@pytest.mark.parametrize("records", [None, [0]])
def test_each_prompt_is_scored_by_transformers_own_loss_on_its_records_model(score, records):
    ctx, tokenizer = score([(records, DELTA)]), tiny_tokenizer()
    original, edited = tiny_model(), tiny_model()
    merge_delta(edited, DELTA)
    assert len(ctx.samples) == 7
    for row in ctx.samples:
        own = original if records and row["record"] == 2 else edited
        for condition, model in {"vanilla": original, "updated": own}.items():
            for name in ("answer", "former"):
                tokens = torch.tensor([tokenizer.encode(f"{row['prompt']} {row[name]}")])
                labels = tokens.clone()
                labels[:, : len(tokenizer.encode(row["prompt"]))] = -100
                loss = model(tokens, labels=labels).loss.item()
                assert row[f"{condition}_{name}"] == pytest.approx(-loss, abs=1e-4)
    asked = [row for row in ctx.samples if row["facet"] == "efficacy"]
    for metric, model in {"efficacy": "updated", "vanilla_efficacy": "vanilla"}.items():
        won = [row[f"{model}_answer"] > row[f"{model}_former"] for row in asked]
        assert ctx.metrics[metric] == fmean(won)
    assert [note.endswith("unedited: 2.") for note in ctx.notes] == [True] * bool(records)


def test_records_weigh_equally_and_neighbours_should_keep_the_former_answer():
    def record(*outcomes):
        return [Preference(facet, "", new, -2.0) for facet, new in outcomes]

    first = record(("efficacy", -1), ("paraphrase", -1), ("neighbourhood", -3))
    second = record(("efficacy", -2), ("paraphrase", -1), ("paraphrase", -3))
    rates = {"efficacy": 0.5, "paraphrase": 0.75, "neighbourhood": 1, "score": 3 / (2 + 4 / 3 + 1)}
    assert success_rates([first, second]) == pytest.approx(rates)


@pytest.mark.parametrize(
    ("first", "note"), [(DELTA, "nothing was written: 2."), ({}, "Nothing was written into")]
)
def test_edits_of_a_sequence_that_wrote_nothing_are_named(score, first, note):
    facts = [(edit.question, edit.answer) for edit in EDITS]
    assert note in score([([0], first), ([1], {})], sequential=True, facts=facts).notes[0]


def test_an_unedited_model_is_refused(score):
    with pytest.raises(ValueError, match="has no edits"):
        score([])


def test_a_record_without_a_former_answer_is_refused(score):
    with pytest.raises(ValueError, match="Record 2 has no former answer"):
        score([(None, DELTA)], [EDITS[0], Record("Q?", "A")])
