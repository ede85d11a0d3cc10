import subprocess
import sys
import zlib
from functools import partial

import pytest
import torch
from safetensors.torch import load_file, save_file

from retentia.components.cortex.settings import CortexSettings
from retentia.components.data.edits import save_records
from retentia.components.data.examples import Example, save_examples
from retentia.components.data.records import Record, taught
from retentia.components.editing.cortex import Cortex
from retentia.components.models.chat import Chat, encode_prompt
from retentia.components.models.folder import (
    edited_models,
    edited_variants,
    load_model,
    load_tokenizer,
)
from retentia.components.models.manifest import read_manifest
from retentia.pipelines.cortex.consolidate import consolidate
from retentia.pipelines.edit.batch import batch
from retentia.pipelines.method import Method
from retentia.pipelines.optimizer import OptimizerChoice
from tests.components.training.checkpoints import Crash, attempt
from tests.components.training.fits import two_workers
from tests.components.training.recorder import Recorder
from tests.tiny import write_tiny_model

GENERIC = [Example(Chat.of(x), Chat.of(x), "Fine", None, "generic") for x in ("How?", "Why not?")]
DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]


def fact(record, question, answer, given=False):
    return Example(Chat.of(question), Chat.of(f"{answer}\n{question}"), answer, record, given=given)


FACTS = [fact(0, "Who wrote the book?", "Ann"), fact(2, "Which river?", "Oz")]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("base"))


@pytest.fixture
def run(base, tmp_path_factory):
    def run(examples, *, model=base, device="cpu", **options):
        folder = tmp_path_factory.mktemp("run")
        save_examples(examples, folder)
        ctx = Recorder(folder / "output", device)
        defaults = {"steps": 4, "lr": 2e-2, "layers": "2:", "dtype": "float32"}
        consolidate(ctx, model, folder, **(defaults | options))
        return ctx

    return run


@torch.no_grad()
def reply(model, tokenizer, example):
    prompt = encode_prompt(tokenizer, example.student)
    length = len(tokenizer.encode(example.answer))
    output = model.generate(torch.tensor([prompt]), max_new_tokens=length, do_sample=False)
    return tokenizer.decode(output[0, len(prompt) :])


def delta_bytes(ctx, index=0):
    return (ctx.output / edited_variants(ctx.output)[index].delta).read_bytes()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("write", "dtype"), [("structural", "float32"), ("synaptic", "bfloat16")])
def test_the_saved_model_gives_the_answers_without_their_context(run, base, write, dtype, device):
    facts = [fact(x.record, x.student.user, x.answer, given=True) for x in FACTS]
    ctx = run(facts + GENERIC, write=write, dtype=dtype, device=device, steps=72, width=8)
    tokenizer = load_tokenizer(ctx.output)
    assert [reply(load_model(ctx.output), tokenizer, x) for x in facts] == ["Ann", "Oz"]
    assert all(reply(load_model(base), tokenizer, x) != x.answer for x in facts)
    assert [step for step, _ in ctx.curves["loss"]] == list(range(72))
    assert ctx.bars[-1] == (72, 72, "steps")
    assert ctx.values("facts_written") == [2]


@pytest.mark.parametrize("device", DEVICES)
def test_a_seed_repeats_exactly_and_another_differs(run, device):
    first = run(FACTS + GENERIC, seed=1, device=device)
    torch.manual_seed(123)
    state = torch.get_rng_state()
    again, other = (run(FACTS + GENERIC, seed=seed, device=device) for seed in (1, 2))
    assert delta_bytes(first) == delta_bytes(again) != delta_bytes(other)
    assert first.curves == again.curves
    assert torch.equal(torch.get_rng_state(), state)


def test_single_writes_each_usable_record_as_if_it_were_alone(run):
    unusable = Example(Chat.of("Who else?"), Chat.of("Who else?"), "Bo", 1, "nearby")
    both = run([*FACTS, unusable, *GENERIC], protocol="single")
    alone = run(FACTS[1:] + GENERIC, protocol="single")
    assert [records for records, _ in edited_models(both.output)] == [(0,), (2,)]
    assert delta_bytes(both, 0) != delta_bytes(both, 1) == delta_bytes(alone)
    assert [step for step, _ in both.curves["loss"]] == list(range(8))


def test_a_batch_keeps_the_nearby_replies_of_a_record_that_teaches_nothing(run):
    unusable = Example(Chat.of("Who else?"), Chat.of("Who else?"), "Bo", 1, "nearby")
    options = {"steps": None, "rounds": 2, "fact_batch": 1}
    kept, without = (run([*FACTS, *own], **options) for own in ([unusable], []))
    assert delta_bytes(kept) != delta_bytes(without)
    assert len(kept.curves["loss"]) == len(without.curves["loss"]) == 4
    assert kept.values("facts_written") == [2]


def resumable(base, folder, store, *, protocol, **crashing):
    ctx, points = attempt(folder / store, **crashing)
    consolidate(ctx, base, folder, protocol=protocol, steps=6, layers="2:", dtype="float32")
    return [file.read_bytes() for file in sorted(ctx.output.glob("delta*"))], points


def test_an_interrupted_batch_resumes_to_the_same_delta_and_curve(base, tmp_path, monkeypatch):
    run = partial(resumable, base, tmp_path, protocol="batch")
    save_examples(FACTS + GENERIC, tmp_path)
    expected, whole = run("whole")
    monkeypatch.setenv("RETENTIA_CHECKPOINT_SECONDS", "0")
    with pytest.raises(Crash):
        run("broken", crash_after=12)
    deltas, resumed = run("broken")
    assert deltas == expected != []
    assert resumed.taken == whole.taken
    assert resumed.own <= whole.own - 12 // 3  # a step logs three points


def until_it_holds(base, folder, store, **crashing):
    """The delta and the logged points. Three steps draw every example, so three have to hold."""
    ctx, points = attempt(folder / store, **crashing)
    options = {"steps": 80, "fact_batch": 2, "layers": "2:", "width": 8, "dtype": "float32"}
    consolidate(ctx, base, folder, stop_loss=2.0, lr=5e-2, **options)
    return load_file(ctx.output / "delta-0.safetensors"), points.taken


def as_a_worker(base, folder, rank):
    delta, _ = until_it_holds(base, folder, rank)
    save_file(delta, folder / f"worker{rank}")


@pytest.mark.slow
def test_stop_loss_ends_at_the_same_step_on_two_workers_and_after_a_crash(
    base, tmp_path, monkeypatch
):
    answers = {"Who wrote it?": "A", "Which river?": "Oz"}
    facts = [
        fact(record, f"{opening}{question}", answer, given=True)
        for record, (question, answer) in enumerate(answers.items())
        for opening in ("", "So. ", "Now: ")
    ]
    save_examples(facts, tmp_path)
    run = partial(until_it_holds, base, tmp_path)
    with two_workers(as_a_worker, base, tmp_path):
        expected, points = run("whole")
    steps = [step for _, step, _ in points if step is not None]
    assert 4 < steps[-1] < 70
    for rank in "01":
        found = load_file(tmp_path / f"worker{rank}")
        torch.testing.assert_close(found, expected, rtol=1e-2, atol=1e-3)

    monkeypatch.setenv("RETENTIA_CHECKPOINT_SECONDS", "0")
    with pytest.raises(Crash):
        run("broken", crash_after=steps.index(steps[-1] - 1))  # within the run that holds
    torch.testing.assert_close(run("broken")[0], expected, rtol=0, atol=0)


def test_a_step_of_an_epoch_that_draws_only_weightless_examples_is_no_divergence(run):
    ctx = run(FACTS + GENERIC, steps=None, epochs=1, epoch_batch=1, retention_weight=0, silence=0)
    assert sorted(loss > 0 for loss in ctx.values("loss")) == [False, False, True, True]


def test_an_interrupted_single_protocol_keeps_every_finished_record(base, tmp_path, monkeypatch):
    run, edit, edited = partial(resumable, base, tmp_path, protocol="single"), Cortex.edit, []

    def crashing(self, cases, generic):
        edited.append(cases[0].record)
        if len(edited) == 2:
            raise Crash
        return edit(self, cases, generic)

    save_examples(FACTS + GENERIC, tmp_path)
    expected, whole = run("whole")
    monkeypatch.setattr(Cortex, "edit", crashing)
    with pytest.raises(Crash):
        run("broken")
    deltas, resumed = run("broken")
    assert edited == [0, 2, 2]
    assert deltas == expected != []
    assert resumed.taken == whole.taken


def test_an_edited_model_can_be_edited_again(run):
    first = run(FACTS[:1] + GENERIC, write="structural", width=2)
    second = run(FACTS[1:] + GENERIC, model=first.output, write="structural", width=3)
    assert load_model(second.output).config.intermediate_size == 48 + 2 + 3
    assert second.values("parameters") == [2 * 3 * 3 * 32]


@pytest.mark.parametrize("protocol", ["batch", "single"])
def test_without_a_usable_fact_nothing_is_written_and_the_stage_says_so(run, protocol):
    ctx = run(GENERIC, protocol=protocol)
    assert all(variant.delta is None for variant in edited_variants(ctx.output))
    assert ctx.values("facts_written") == [0]
    assert "no usable fact" in ctx.notes[0]


def test_divergence_fails_the_stage(run):
    with pytest.raises(FloatingPointError, match=r"loss is (NaN|infinite) at step \d.*Lower the"):
        run(FACTS + GENERIC, lr=1e30)


def test_an_example_longer_than_the_models_window_is_named(run, tmp_path):
    short = write_tiny_model(tmp_path, max_position_embeddings=64)
    with pytest.raises(ValueError, match=r"Record 5 takes \d+ tokens.* holds 64"):
        run([fact(4, "Who? " * 40, "Ann")], model=short)


def test_a_write_can_be_named_by_module(run):
    own = run(FACTS, write="retentia.components.cortex.writes.synaptic:SynapticWrite")
    assert delta_bytes(own) == delta_bytes(run(FACTS, write="synaptic"))


def test_the_stage_and_the_editor_with_its_settings_take_the_same_steps(run, base, tmp_path):
    """Only the seed differs, which an editor draws for each edit."""
    records = [Record(x.student.user, x.answer) for x in FACTS[:1]]
    save_records(records, tmp_path)
    save_examples(FACTS[:1] + GENERIC, tmp_path)
    options = {"width": 3, "layers": "2:", "lr": 2e-2, "steps": 4, "kept_tokens": None}
    method = Method(name="structural", options=options)
    edited = Recorder(tmp_path / "edited")
    batch(edited, base, tmp_path, tmp_path, method=method, dtype="float32")
    torch.manual_seed(zlib.crc32(f"0 {list(taught(records))}".encode()))
    sizes = {"fact_batch": 8, "nearby_batch": 1, "generic_batch": 1}
    options |= {"init": "answers", "guard": True, "certain_answer": True}
    own = run(FACTS[:1] + GENERIC, **options, **sizes, seed=int(torch.randint(2**31, ())))
    deltas = (load_file(ctx.output / "delta-0.safetensors") for ctx in (own, edited))
    torch.testing.assert_close(*deltas, rtol=1e-3, atol=1e-5)


def test_a_named_optimizer_trains_the_writes(run):
    named = run(FACTS, steps=2, optimizer=OptimizerChoice(name="m3"))
    assert delta_bytes(named) != delta_bytes(run(FACTS, steps=2))
    with pytest.raises(ValueError, match="dgd needs the inputs"):
        run(FACTS, optimizer=OptimizerChoice(name="dgd"))


def test_planning_imports_no_torch():
    imports = (
        "import sys, retentia.pipelines.cortex.consolidate, retentia.pipelines.model.pretrained"
    )
    subprocess.run(
        [sys.executable, "-c", f"{imports}; assert 'torch' not in sys.modules"], check=True
    )


UNTUNED = {"steps": None, "lr": None, "layers": CortexSettings.layers}


@pytest.mark.parametrize(
    ("options", "editor"),
    [
        ({}, "keyed"),
        ({"seed": 3}, "keyed"),
        ({"width": 2, "rounds": 1}, "structural"),
        ({"steps": 1}, "structural"),
    ],
)
def test_auto_is_keyed_unless_cortex_is_tuned_and_the_folder_says_which(run, options, editor):
    ctx = run(FACTS + GENERIC, write="auto", **UNTUNED | options)
    assert read_manifest(ctx.output).editor == editor


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"write": "auto", "alpha": 1}, "'alpha' is an option of Cortex's writes"),
        ({"write": "keyed", "lr": CortexSettings.lr}, "'lr' is an option of Cortex's writes"),
        ({"write": "synaptic", "keyed": {"decoys": 1}}, "`write` is synaptic"),
        ({"write": "keyed", "keyed": {"threshold": 2}}, "threshold"),
        ({"write": "keyed", "keyed": {"treshold": 0.5}}, r"^the editor .* mean 'threshold'\?"),
    ],
)
def test_an_option_of_the_other_editor_is_refused_and_never_ignored(run, options, message):
    with pytest.raises(ValueError, match=message):
        run(FACTS, **UNTUNED | options)
