from dataclasses import replace

import pytest
from transformers import AutoModelForCausalLM

from retentia.components.data.examples import Example, save_examples
from retentia.components.data.records import MultiHop
from retentia.components.families.facts import task
from retentia.components.models.chat import Chat
from retentia.components.models.folder import load_model, load_tokenizer, save_edited
from retentia.pipelines.cortex.consolidate import consolidate
from retentia.pipelines.cortex.rehearse import rehearse
from retentia.pipelines.eval.consolidation import consolidation
from tests.pipelines.lessons import BOOK, HARD, RIVER, Bench


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def teach(bench, edits, **options):
    only = {"questions": 1, "same_subject": 0, "other_subjects": 0}
    files = {"generic": bench.generic, "probe": bench.probe}
    rehearsal = bench.run(rehearse, bench.model, edits, **only, **files).output
    options = {"steps": 80, "layers": "all", "lr": 1e-2, "width": 16} | options
    return bench.run(consolidate, bench.model, rehearsal, **options).output


def evaluate(bench, after, edits, before=None):
    return bench.run(consolidation, before or bench.model, after, edits, probe=bench.probe)


def as_users_ask(model, tokenizer, question):
    messages = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    output = model.generate(**prompt, max_new_tokens=24, do_sample=False)
    reply = tokenizer.decode(output[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True)
    return reply.strip().partition("\n\n")[0].rstrip("\ufffd")


def test_taught_facts_are_recalled_and_the_unusable_one_still_counts(bench):
    edits = bench.edits(RIVER, BOOK, HARD)
    after = teach(bench, edits)
    ctx = evaluate(bench, after, edits)
    scores = ctx.metrics
    assert list(scores)[:3] == ["cr", "rr", "cr_with_portability"]
    assert scores["vanilla_efficacy"] == 0
    assert scores["context_efficacy"] == scores["updated_efficacy"] == pytest.approx(2 / 3)
    assert (scores["vanilla_general"], scores["vanilla_locality"]) == (0.5, 1)
    assert scores["rr"] == (scores["updated_general"] + scores["updated_locality"]) / 1.5
    assert len(ctx.samples) == 3 + 3 + 2
    assert [row["score"] for row in ctx.tables["Scores"][-2:]] == ["CR", "RR"]

    tokenizer = load_tokenizer(bench.model)
    models = {"vanilla": AutoModelForCausalLM.from_pretrained(bench.model)}
    for condition, model in (models | {"updated": load_model(after)}).items():
        for sample in ctx.samples:
            assert sample[condition].startswith(as_users_ask(model, tokenizer, sample["question"]))


def test_under_the_single_protocol_each_record_is_asked_of_its_own_model(bench):
    edits = bench.edits(RIVER, HARD, BOOK)
    ctx = evaluate(bench, teach(bench, edits, protocol="single"), edits)
    efficacy = {x["record"]: x for x in ctx.samples if x["facet"] == "efficacy"}
    assert [efficacy[record]["updated_right"] for record in (1, 2, 3)] == [True, False, True]
    assert efficacy[2]["updated"] == efficacy[2]["vanilla"] == "No idea."
    assert [x["record"] for x in ctx.samples if x["facet"] == "general"] == [1, 3, 1, 3]
    assert any("Nothing was written for record 2" in note for note in ctx.notes)


def test_another_edit_generates_only_the_updated_replies(bench):
    edits = bench.edits(RIVER, BOOK)
    first = evaluate(bench, teach(bench, edits, steps=2), edits)
    second = evaluate(bench, teach(bench, edits, steps=2, lr=1e-3), edits)
    assert {"vanilla replies", "context replies"} < first.totals.keys()
    assert list(second.totals) == ["updated replies"]
    for condition in ("vanilla", "context"):
        assert [x[condition] for x in first.samples] == [x[condition] for x in second.samples]


def test_an_unedited_model_is_refused(bench):
    edits = bench.edits(RIVER)
    with pytest.raises(ValueError, match=r"`after`.*no edits"):
        evaluate(bench, bench.model, edits)
    save_edited(after := bench.fresh(), bench.model, [(None, {})])
    with pytest.raises(ValueError, match="same model"):
        evaluate(bench, after, edits, before=after)


def test_a_model_written_for_other_records_is_refused(bench):
    save_edited(after := bench.fresh(), bench.model, [((4,), {})])
    with pytest.raises(ValueError, match="model for record 5"):
        evaluate(bench, after, bench.edits(RIVER))


def test_an_empty_write_is_reported_and_a_missing_gap_explained(bench):
    edits = bench.edits(HARD)
    ctx = evaluate(bench, teach(bench, edits), edits)
    assert "cr" not in ctx.metrics and ctx.metrics["rr"] == 1
    assert "unedited model's" in ctx.notes[0] and "No CR: the context gap" in ctx.notes[1]


def test_a_write_that_changes_no_reply_is_reported(bench):
    edits = bench.edits(RIVER)
    ctx = evaluate(bench, teach(bench, edits, steps=1, lr=1e-12), edits)
    assert ctx.metrics["cr"] == 0
    assert any("changed no reply" in note for note in ctx.notes)


def test_a_case_is_asked_with_all_its_facts_and_only_test_questions_leak(
    bench, tmp_path, monkeypatch
):
    case = MultiHop(("Who wrote by the river?",), ("Milo",), (RIVER,))
    edits = bench.edits(RIVER, replace(BOOK, multi_hop=(case,)))
    after, ask, shown = teach(bench, edits, steps=2), task.ask, {}

    def watched(lm, items, tokens, unit, prompts):
        shown.update({x.facet: p.user + p.lead for x, p in zip(items, prompts or [], strict=False)})
        return ask(lm, items, tokens, unit, prompts)

    monkeypatch.setattr(task, "ask", watched)
    prompts = map(Chat.of, [RIVER.question, *case.questions])
    save_examples([Example(prompt, prompt, "Tes", 0) for prompt in prompts], tmp_path)
    ctx = bench.run(consolidation, bench.model, after, edits, tmp_path, probe=bench.probe)
    assert RIVER.question in shown["multi_hop"] and BOOK.context in shown["multi_hop"]
    assert RIVER.question not in shown["efficacy"]
    assert {"context_multi_hop", "updated_multi_hop"} <= ctx.metrics.keys()
    assert ctx.metrics["leaked_items"] == 1
    assert case.questions[0] in ctx.notes[-1]
