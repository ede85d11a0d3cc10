import pytest

from retentia.components.data.examples import save_examples
from retentia.components.models.folder import load_model, load_tokenizer
from retentia.pipelines.cortex.consolidate import consolidate
from tests.components.training.checkpoints import Crash, attempt
from tests.pipelines.cortex.test_consolidate import FACTS, GENERIC, fact, reply
from tests.pipelines.lessons import Recorder
from tests.tiny import LAYOUTS, write_tiny_model


@pytest.mark.parametrize(
    ("family", "options", "parameters", "branches"),
    [
        ("gpt2", {"attention": True}, 2 * 8 * (2 * 32 + 128 + 64), None),
        ("gemma3", {}, 2 * 3 * 8 * 32, None),
        ("granitemoe", {"dtype": "bfloat16"}, 2 * 3 * 8 * 32, 2),
        ("gpt_oss", {"experts": "separate"}, 2 * 4 * 3 * 8 * 32, 8),
    ],
)
def test_other_layouts_learn_the_answer(family, options, parameters, branches, tmp_path):
    base = write_tiny_model(tmp_path / "base", family, **LAYOUTS[family])
    taught = fact(0, "Which river?", "Oz", given=True)
    save_examples([taught, *GENERIC], tmp_path)
    ctx = Recorder(tmp_path / "edited", tmp_path)
    defaults = {"steps": 24, "lr": 0.1, "width": 8, "silence": 0, "dtype": "float32"}
    consolidate(ctx, base, tmp_path, **defaults | options)
    models = (load_model(folder, dtype="float32") for folder in (base, ctx.output))
    before, after = (reply(model, load_tokenizer(base), taught) for model in models)
    assert before != after == "Oz"
    assert (ctx.metrics["parameters"], ctx.metrics.get("branches")) == (parameters, branches)
    assert len(ctx.samples) == (2 * 4 if branches else 0)


def test_exposure_is_the_same_after_an_interruption(tmp_path, monkeypatch):
    def run(store, **crashing):
        ctx, _ = attempt(tmp_path / store, **crashing)
        samples = []
        monkeypatch.setattr(type(ctx), "log_samples", lambda _, rows: samples.extend(rows))
        consolidate(ctx, base, tmp_path, protocol="single", steps=3, dtype="float32")
        return samples

    base = write_tiny_model(tmp_path / "base", "mixtral", **LAYOUTS["mixtral"])
    save_examples(FACTS + GENERIC, tmp_path)
    expected = run("whole")
    monkeypatch.setenv("RETENTIA_CHECKPOINT_SECONDS", "0")
    with pytest.raises(Crash):
        run("broken", crash_after=15)  # in the second record
    assert run("broken") == expected
    assert {sample["record"] for sample in expected} == {1, 3}
