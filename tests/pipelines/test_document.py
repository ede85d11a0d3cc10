"""A document through its three stages, and materials through every editor and protocol."""

import pytest

from retentia.components.data.examples import load_examples
from retentia.components.families.document.cards import CARDS_FILE
from retentia.pipelines.cortex.rehearse import rehearse as rehearse_facts
from retentia.pipelines.data.document import document as read
from retentia.pipelines.edit.batch import batch
from retentia.pipelines.edit.sequential import sequential
from retentia.pipelines.edit.single import single
from retentia.pipelines.eval.document import document as evaluate
from retentia.pipelines.method import Method
from retentia.pipelines.rehearse.document import document as rehearse
from tests.pipelines.lessons import Bench, Recorder

CORRECTED = "part,answer,questions\n1,Milo,Who wrote Salt?\n2,Tes,Which river is in Vale?\n"
SMALL = {"questions": 1, "keywords": 2, "unrelated": 0, "generic_tokens": 2}
TRAINED = {"steps": 1, "layers": "all"}
TAKERS = {
    "study": {"epochs": 1, "width": 4},
    "recite": {"epochs": 1},
    "structural": TRAINED,
    "synaptic": TRAINED,
    "lora-kl": TRAINED,
    "test-time": {"epochs": 1, "layers": "all"},
    "deep-distillation": {"epochs": 1, "summary_tokens": 2, "layers": "all", "stop_loss": 0},
}


class Desk(Bench):
    def __init__(self, folder):
        super().__init__(folder)
        self.text = folder / "notes.md"
        self.text.write_text("# Books\nMilo wrote Salt.\n\n# Rivers\nThe Tes is in Vale.\n")
        (folder / "corrected.csv").write_text(CORRECTED)
        (folder / "asked.csv").write_text(
            "question,answer\nWho wrote Salt?,Milo\nWhich river is in Vale?,Tes\n"
        )
        self.data, self.bare = self.read(questions=folder / "asked.csv"), self.read()
        self.rehearsal = self.rehearse(self.bare, corrected=folder / "corrected.csv", keywords=0)

    def read(self, **options):
        ctx = Recorder(self.fresh(), self.folder / "parts")
        read(ctx, path=self.text, **options)
        return ctx.output

    def rehearse(self, data, **options):
        options = SMALL | {"generic": self.generic, "probe": self.probe} | options
        return self.run(rehearse, self.model, data, **options)

    def edit(self, protocol, name, **options):
        method = Method(name=name, options=options)
        return self.run(protocol, self.model, self.bare, self.rehearsal.output, method=method)


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    return Desk(tmp_path_factory.mktemp("document"))


def test_a_rehearsal_that_is_fed_back_unchanged_gives_the_same_examples(desk):
    first = desk.rehearse(desk.data)
    again = desk.rehearse(desk.data, corrected=first.output / CARDS_FILE)
    taught = [x for x in load_examples(first.output) if x.kind == "fact"]
    assert {(x.record, x.answer) for x in taught} == {
        (0, "Milo wrote Salt.<|im_end|>"),
        (1, "The Tes is in Vale.<|im_end|>"),
    }
    assert load_examples(again.output) == load_examples(first.output)
    assert first.metrics["coverage"] == 1 > desk.rehearsal.metrics["coverage"]


def test_questions_of_both_kinds_are_rehearsed_after_recited_answers_and_under_system_prompts(desk):
    examples = load_examples(desk.rehearse(desk.data, keywords=24, unrelated=1).output)
    for kind in ("fact", "generic"):
        chats = [x.student for x in examples if x.kind == kind]
        assert any(x.turns[1:2] == ("Milo wrote Salt.",) for x in chats)
    chats = [x.student for x in examples if x.kind == "fact"]
    assert len({x.system for x in chats}) > 2
    assert not [turn for x in chats for turn in x.turns if "Who wrote Salt?" in turn]


def test_the_user_s_questions_are_withheld_even_from_a_corrected_rehearsal(desk):
    ctx = desk.rehearse(desk.data, corrected=desk.folder / "corrected.csv", keywords=0)
    assert ctx.metrics["fact_examples"] == ctx.metrics["coverage"] == 0
    assert "no example for 2 of 2 records" in ctx.notes[-2]
    assert ctx.notes[-1].startswith("2 answers are not taught")


@pytest.mark.parametrize("protocol", [batch, sequential, single])
def test_each_protocol_is_scored_and_leaked_questions_are_reported(desk, protocol):
    after = desk.edit(protocol, "structural", steps=60, layers="all", width=8)
    inputs = (desk.model, desk.data, after.output, desk.rehearsal.output)
    ctx = desk.run(evaluate, *inputs, probe=desk.probe, reply_tokens=4)
    assert [ctx.metrics[f"{x}_leaked_document"] for x in ("vanilla", "updated")] == [0, 1]
    assert "cr" not in ctx.metrics and "spill" in ctx.metrics
    assert len([x for x in ctx.samples if "chat" in x]) == 4 * 2
    assert ctx.metrics["leaked_items"] == 2
    assert {"vanilla", "context", "retrieval", "updated"} <= ctx.samples[0].keys()
    assert [sample["record"] for sample in ctx.samples[:2]] == [1, 2]


@pytest.mark.parametrize("name", TAKERS)
def test_an_editor_that_takes_materials_writes_something(desk, name):
    assert list(desk.edit(batch, name, **TAKERS[name]).output.glob("delta-*"))


@pytest.mark.parametrize(
    ("name", "options"), [("keyed", {}), ("lora-ce", {"layers": "all"}), ("wise", {})]
)
def test_an_editor_that_needs_an_answer_refuses_materials(desk, name, options):
    with pytest.raises(ValueError, match=r"Record 1 comes from data\.document"):
        desk.edit(batch, name, **options)


def test_the_stages_for_facts_refuse_materials(desk):
    with pytest.raises(ValueError, match=r"rehearse\.document"):
        desk.run(rehearse_facts, desk.model, desk.data)


def test_the_unedited_model_is_not_scored_as_edited(desk):
    with pytest.raises(ValueError, match="no edits"):
        desk.run(evaluate, desk.model, desk.data, desk.model)


def test_a_writer_that_makes_up_everything_leaves_the_document_s_own_words_to_teach(desk):
    examples = load_examples(desk.rehearse(desk.data, answers="teacher").output)
    assert {x.answer for x in examples if x.kind == "fact"} == {
        "Milo wrote Salt.<|im_end|>",
        "The Tes is in Vale.<|im_end|>",
    }


def test_short_answers_and_unrelated_questions_come_in_the_same_forms(desk):
    options = {"answers": "teacher", "keywords": 80, "unrelated": 1}
    examples = load_examples(desk.rehearse(desk.data, **options).output)
    chats = [x.student for x in examples if x.kind == "fact" and x.record == 0]
    assert {"Books" in x.user for x in chats} == {True, False}
    assert any(len(x.turns) > 1 for x in chats) and any(x.system for x in chats)
    kept = {x.student.user for x in examples if x.record is None}
    assert any(len(x.turns) > 3 and x.turns[0] in kept for x in chats)
    assert not [turn for x in chats for turn in x.turns if "Who wrote Salt?" in turn]


def test_a_corrected_rehearsal_is_studied_until_the_model_gives_its_answers(desk):
    options = {"answers": "teacher", "corrected": desk.folder / "corrected.csv", "keywords": 0}
    rehearsal = desk.rehearse(desk.bare, **options).output
    method = Method(name="study", options={"epochs": 60, "width": 16, "layers": "all"})
    after = desk.run(batch, desk.model, desk.bare, rehearsal, method=method).output
    ctx = desk.run(evaluate, desk.model, desk.data, after, probe=desk.probe, chats=None)
    assert [x["updated"] for x in ctx.samples[:2]] == ["Milo", "Tes"]


def test_a_rehearsal_whose_states_do_not_fit_is_refused_before_they_are_read(desk, monkeypatch):
    monkeypatch.setattr("retentia.components.editing.study.free_bytes", lambda device: 100)
    with pytest.raises(ValueError, match="Teach less at once"):
        desk.edit(batch, "study", layers="1:")


def test_a_test_question_is_withheld_before_a_title_can_hide_it(desk):
    options = {"answers": "teacher", "corrected": desk.folder / "corrected.csv"}
    for seed in range(3):
        assert desk.rehearse(desk.data, seed=seed, **options).metrics["fact_examples"] == 0
