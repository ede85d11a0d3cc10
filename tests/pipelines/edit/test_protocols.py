from dataclasses import dataclass, field, replace

import pytest
import torch
from pydantic import ValidationError
from safetensors.torch import load_file

from retentia.components.data.examples import load_examples
from retentia.components.data.records import Record
from retentia.components.editing.protocols import gather_cases
from retentia.components.editing.table import ENTRIES
from retentia.components.models.folder import edited_models, load_model
from retentia.components.models.generation import ChatModel, Reply
from retentia.pipelines.cortex.consolidate import consolidate
from retentia.pipelines.cortex.rehearse import rehearse
from retentia.pipelines.edit.batch import batch
from retentia.pipelines.edit.sequential import sequential
from retentia.pipelines.edit.single import single
from retentia.pipelines.eval.consolidation import consolidation
from retentia.pipelines.method import Method
from retentia.pipelines.model.rewind import rewind
from tests.pipelines.edit.nudging import BROKEN, EDITED
from tests.pipelines.lessons import BOOK, HARD, RIVER, Bench, Recorder

NUDGE = Method(name="tests.pipelines.edit.nudging:Nudge")
OTHER_RIVER = replace(RIVER, question="which river is in Vale", answer="Arn")
SMALL = {"questions": 3, "proposals": 0, "same_subject": 1, "other_subjects": 0}


@dataclass
class Curves(Recorder):
    points: dict = field(default_factory=dict)

    def log(self, metrics, step=None, *, percent=False):
        super().log(metrics)
        for name, value in metrics.items():
            self.points.setdefault(name, {})[step] = value


@pytest.fixture
def bench(tmp_path):
    EDITED.clear()
    BROKEN.clear()
    return Bench(tmp_path)


def in_turn(bench, *records, parts="parts", rehearsal=None, **options):
    ctx = Curves(bench.fresh(), bench.folder / parts)
    defaults = {"method": NUDGE, "score_every": None, "probe": bench.probe, "dtype": "float32"}
    sequential(ctx, bench.model, bench.edits(*records), rehearsal, **defaults | options)
    return ctx


def rehearsed(bench, *records, **options):
    files = {"generic": bench.generic, "probe": bench.probe}
    return bench.run(rehearse, bench.model, bench.edits(*records), **SMALL | files | options).output


def evaluate(bench, after, *records):
    return bench.run(consolidation, bench.model, after, bench.edits(*records), probe=None)


def same_weights(one, other):
    first, second = (load_model(x, dtype="float32").state_dict() for x in (one, other))
    return all(first[name].equal(second[name]) for name in first)


def test_a_longer_sequence_makes_only_the_new_edits_and_equals_one_made_whole(bench):
    short = in_turn(bench, RIVER, BOOK)
    longer = in_turn(bench, RIVER, BOOK, HARD)
    assert EDITED == [[0], [1], [2]]
    assert same_weights(longer.output, in_turn(bench, RIVER, BOOK, HARD, parts="other").output)
    assert not same_weights(longer.output, short.output)

    rewind(earlier := Recorder(bench.fresh(), bench.folder), longer.output, at=2)
    assert same_weights(earlier.output, short.output)
    scored = evaluate(bench, earlier.output, RIVER, BOOK, HARD)
    assert {row["record"] for row in scored.samples} == {1, 2}
    with pytest.raises(ValueError, match="has edits 1 to 3, so it has no edit 4"):
        rewind(Recorder(bench.fresh(), bench.folder), longer.output, at=4)


def test_a_changed_record_seed_or_option_is_edited_again_with_all_after_it(bench):
    in_turn(bench, RIVER, BOOK, HARD)
    in_turn(bench, RIVER, replace(BOOK, answer="Ann"), HARD)
    assert EDITED[3:] == [[1], [2]]
    in_turn(bench, RIVER, seed=1)
    in_turn(bench, RIVER, method=Method(name=NUDGE.name, options={"size": 0.1}))
    assert EDITED[5:] == [[0], [0]]


def test_a_changed_phrasebook_is_edited_again_though_the_examples_are_the_same(bench):
    method, made = Method(name="keyed", options={"steps": 1}), []
    for text in ("who | owner", "who | maker"):
        (path := bench.folder / "attributes.txt").write_text(text)
        options = {"attributes": path, "same_subject": 0, "contexts": "sequential"}
        rehearsal = rehearsed(bench, RIVER, **options)
        [case], _ = gather_cases([RIVER], rehearsal, "sequential")
        assert case.phrasebook.attributes.strip() == text
        output = in_turn(bench, RIVER, rehearsal=rehearsal, method=method).output
        made.append((case.examples, (output / "delta-0.safetensors").resolve()))
    assert made[0][0] == made[1][0] and made[0][1] != made[1][1]


def test_an_edit_that_diverges_is_named_and_the_sequence_resumes_behind_the_last_good_one(bench):
    BROKEN.add(BOOK.answer)
    with pytest.raises(FloatingPointError, match="Record 2: the edit has diverged"):
        in_turn(bench, RIVER, BOOK, HARD)
    skipped = in_turn(bench, RIVER, BOOK, HARD, diverged="skip")
    assert EDITED == [[0], [1], [1], [2]]
    assert skipped.metrics["facts_written"] == 2
    assert "Skipped. Record 2" in skipped.notes[0]
    assert any("record 2" in x for x in evaluate(bench, skipped.output, RIVER, BOOK, HARD).notes)
    with pytest.raises(FloatingPointError, match="Record 2"):
        in_turn(bench, RIVER, BOOK, HARD)


def test_facts_of_an_earlier_stage_are_scored_after_a_sequence_on_top_of_it(bench):
    original, bench.model = bench.model, in_turn(bench, RIVER).output
    after, bench.model = in_turn(bench, BOOK).output, original
    assert {row["record"] for row in evaluate(bench, after, RIVER, BOOK).samples} == {1, 2}


def test_a_sequence_is_scored_by_edit_and_age_and_resumes_bit_for_bit(bench):
    # A model of 32 dimensions has no room for tags, or for a key that holds in any chat.
    keys = {"key_ridge": 1e-3, "layers": "-1:", "steps": 40, "tag_steps": 0, "requests": 0}
    method, bare = Method(name="keyed", options=keys), {"chats": None, "recasts": 0}
    options = {"method": method, "score_every": 1}
    first = rehearsed(bench, RIVER, contexts="sequential", **bare)
    both = rehearsed(bench, RIVER, BOOK, contexts="sequential", **bare)
    in_turn(bench, RIVER, rehearsal=first, **options)
    ctx = in_turn(bench, RIVER, BOOK, rehearsal=both, **options)
    assert ctx.points["updated_efficacy"] == {1: 1, 2: 1}
    assert list(ctx.points["cr"]) == list(ctx.points["rr"]) == [1, 2]
    aged = [x for x in ctx.samples if x["age"] == 1 and x["facet"] in ("efficacy", "paraphrase")]
    assert {(x["edit"], x["record"]) for x in aged} == {(2, 1)}
    assert ctx.points["accuracy_by_age"][1] == sum(x["updated_right"] for x in aged) / len(aged)
    assert evaluate(bench, ctx.output, RIVER, BOOK).metrics["cr"] == ctx.metrics["cr"]
    whole = in_turn(bench, RIVER, BOOK, rehearsal=both, method=method, parts="other")
    assert same_weights(whole.output, ctx.output)


def test_the_previous_model_can_rehearse_each_record(bench):
    options = {"method": Method(name="synaptic", options={"steps": 1}), "rehearsed_by": "previous"}
    rehearsal = rehearsed(bench, RIVER, BOOK, contexts="sequential")
    ctx = in_turn(bench, RIVER, BOOK, rehearsal=rehearsal, **options)
    part = (ctx.output / "delta-1.safetensors").resolve().parent
    assert {example.record for example in load_examples(part)} == {1}
    assert [x for x in load_examples(ctx.output) if x.record == 1] == load_examples(part)
    with pytest.raises(ValueError, match="needs an editor that takes a rehearsal"):
        in_turn(bench, RIVER, rehearsed_by="previous")


def test_the_original_model_screens_what_the_previous_one_writes(bench, monkeypatch):
    rehearsal = rehearsed(bench, RIVER, BOOK, contexts="sequential", retries=0, answer_tokens=3)
    original, seen = load_model(bench.model).state_dict(), []

    def generate(self, requests, unit="replies"):
        weights = self.model.state_dict().items()
        seen.extend([(unit, all(x.equal(original[name]) for name, x in weights))] * bool(requests))
        return [Reply("Who?", (), "") for _ in requests]

    monkeypatch.setattr(ChatModel, "generate", generate)
    method = Method(name="synaptic", options={"steps": 2})
    in_turn(bench, RIVER, BOOK, rehearsal=rehearsal, method=method, rehearsed_by="previous")
    assert [is_original for unit, is_original in seen if unit == "checks"] == [True, True]
    assert [is_original for unit, is_original in seen if unit == "questions"] == [True, False]


def test_a_later_record_supersedes_an_earlier_one_and_leaves_its_rehearsal_alone(bench):
    options = {"contexts": "sequential", "given_answers": True}
    alone = load_examples(rehearsed(bench, RIVER, **options))
    both = load_examples(rehearsed(bench, RIVER, OTHER_RIVER, **options))
    assert [example for example in both if example.record != 1] == alone
    ctx = in_turn(bench, RIVER, BOOK, OTHER_RIVER, score_every=3)
    final = evaluate(bench, ctx.output, RIVER, BOOK, OTHER_RIVER)
    assert (
        {x["record"] for x in final.samples}
        == {x["record"] for x in ctx.samples} - {None}
        == {2, 3}
    )
    with pytest.raises(ValueError, match="holds none of the facts"):
        evaluate(bench, ctx.output, RIVER)


def test_a_periodic_evaluation_asks_about_the_oldest_and_newest_facts_within_its_limit(bench):
    records = [Record(f"Question {number}?", "A") for number in range(7)]
    ctx = in_turn(bench, *records, score_every=5, score_facts=3, reply_tokens=1)
    asked = [(x["edit"], x["record"]) for x in ctx.samples if x["facet"] == "efficacy"]
    assert asked == [(5, 1), (5, 3), (5, 5), (7, 1), (7, 4), (7, 7)]


def test_a_batch_is_one_call_and_refuses_contradictions(bench):
    ctx = bench.run(batch, bench.model, bench.edits(RIVER, BOOK, RIVER), method=NUDGE)
    assert EDITED == [[0, 1, 2]]
    assert not same_weights(ctx.output, bench.model)
    clash = "Records 1 and 3 contradict each other.*keep_last"
    with pytest.raises(ValueError, match=clash):
        bench.run(batch, bench.model, bench.edits(RIVER, BOOK, OTHER_RIVER), method=NUDGE)
    with pytest.raises(ValueError, match=clash):
        bench.run(consolidate, bench.model, rehearsed(bench, RIVER, BOOK, OTHER_RIVER))


def test_under_the_single_protocol_each_record_starts_from_the_original(bench):
    ctx = bench.run(single, bench.model, bench.edits(RIVER, BOOK), method=NUDGE)
    alone = load_model(in_turn(bench, BOOK).output, dtype="float32")
    for records, model in edited_models(ctx.output, dtype="float32"):
        pairs = zip(model.parameters(), alone.parameters(), strict=True)
        assert all(torch.equal(*pair) for pair in pairs) == (records == (1,))
    with pytest.raises(ValueError, match="other records than `edits` holds"):
        evaluate(bench, ctx.output, BOOK, RIVER)


def test_a_joint_rehearsal_shows_the_teacher_every_context_and_suits_no_sequence(bench):
    joint = rehearsed(bench, RIVER, BOOK, contexts="joint", given_answers=True)
    taught = [x for x in load_examples(joint) if x.kind == "fact" and x.record == 0]
    assert taught
    assert all(BOOK.context in repr(x.teacher) and "Milo" not in repr(x.student) for x in taught)
    with pytest.raises(ValueError, match="only the batch protocol allows"):
        in_turn(bench, RIVER, BOOK, rehearsal=joint)
    ordered = rehearsed(bench, RIVER, contexts="sequential")
    with pytest.raises(ValueError, match="For the batch protocol, give"):
        bench.run(batch, bench.model, bench.edits(RIVER), ordered, method=NUDGE)
    with pytest.raises(ValueError, match="made from other records"):
        in_turn(bench, BOOK, rehearsal=joint)


def test_a_context_beyond_the_window_is_named_before_any_edit(bench):
    with pytest.raises(ValueError, match=r"Record 2 takes \d+ tokens.*window holds 2048"):
        in_turn(bench, RIVER, replace(BOOK, context="x " * 3000))
    assert not EDITED


@pytest.mark.parametrize("name", ENTRIES)
def test_an_editor_s_defaults_written_out_are_the_same_method(name):
    method = Method.model_validate(name)
    assert method.options
    assert Method.model_validate(method.model_dump()) == method


def test_mistakes_in_a_method_are_explained(bench):
    with pytest.raises(ValidationError, match=r"'rome' has no option 'rnak'\. Its options are"):
        Method(name="rome", options={"rnak": 1})
    with pytest.raises(ValidationError, match="option 'steps' of the editor 'synaptic'"):
        Method(name="synaptic", options={"steps": "many"})
    with pytest.raises(ValueError, match=r"do not fit the editor.*'rank'"):
        in_turn(bench, RIVER, method=Method(name=NUDGE.name, options={"rank": 1}))
    with pytest.raises(ValueError, match="'json:loads' is no editor"):
        in_turn(bench, RIVER, method=Method(name="json:loads"))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("structural", {"decoys": 2}, "no option 'decoys', which belongs to 'keyed'"),
        ("keyed", {"whiten": False}, "no option 'whiten', which belongs to 'structural'"),
        ("synaptic", {"ridge": 1}, "no option 'ridge', which belongs to 'structural'"),
        ("structural", {"write": "synaptic"}, "no option 'write'"),
        ("structural", {"keys": "fitted"}, "`keys: fitted` is now the editor 'keyed'"),
        ("keyed", {"keys": "trained"}, "`keys: trained` the editor 'structural'"),
        ("structural", {"optimizer": "dgd"}, "dgd needs the inputs"),
        ("keyed", {"optimizer": {"name": "muon", "options": {"mu": 1}}}, "'muon' has no option"),
    ],
)
def test_an_option_of_another_editor_is_refused_with_that_editors_name(name, options, message):
    with pytest.raises(ValidationError, match=message):
        Method(name=name, options=options)


@pytest.mark.parametrize("protocol", [batch, single, sequential])
def test_cortex_takes_an_optimizer_under_every_protocol(bench, protocol):
    rehearsal, edits = rehearsed(bench, RIVER), bench.edits(RIVER)
    extra = {"score_every": None} if protocol is sequential else {}

    def down(**options):
        method = Method(name="structural", options={"steps": 1} | options)
        ctx = bench.run(protocol, bench.model, edits, rehearsal, method=method, **extra)
        return load_file(ctx.output / "delta-0.safetensors")["1.down_proj.channels"]

    # D starts at zero, so after one step it is in proportion to the optimizer's own rate.
    slow, fast = (down(optimizer={"name": "muon", "options": {"lr": x}}) for x in (0.01, 0.02))
    torch.testing.assert_close(fast, 2 * slow)
    assert not torch.allclose(slow, down(lr=0.01), rtol=0.1)


def test_an_editor_that_cannot_share_its_steps_refuses_several_workers(bench, monkeypatch):
    monkeypatch.setenv("RETENTIA_WORKERS", "2")
    with pytest.raises(ValueError, match="cannot share its steps among workers"):
        in_turn(bench, RIVER)
