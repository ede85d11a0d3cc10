"""A converted model is a model like any other, and never passes for a frozen one."""

from types import SimpleNamespace

import pytest
import torch
from transformers import AutoModelForCausalLM

from retentia.components.corpus.settings import Pretrained
from retentia.components.evaluation.provenance import check_edited
from retentia.components.models import pretrained
from retentia.components.models.folder import load_model, save_edited
from retentia.components.models.manifest import Manifest, read_manifest, write_manifest
from retentia.pipelines.hope.convert import convert
from retentia.pipelines.model.export import export
from retentia.pipelines.model.rewind import rewind
from retentia.pipelines.train.language_model import language_model
from tests.components.training.fits import TEXT
from tests.corpora import write_corpus
from tests.pipelines.lessons import Recorder
from tests.tiny import write_tiny_model

TOKENS = torch.arange(5, 9).repeat(6)[None]
DELTA = {"1.down_proj.left": torch.eye(32), "1.down_proj.right": torch.eye(32, 48)}


@pytest.fixture
def run(tmp_path):
    def run(stage, *inputs, **options):
        (output := tmp_path / f"output-{len(list(tmp_path.iterdir()))}").mkdir()
        ctx = Recorder(output, tmp_path / "parts")
        ctx.producer = lambda _: SimpleNamespace(curves={})
        stage(ctx, *inputs, **options)
        return ctx

    return run


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("base"), num_hidden_layers=2)


@pytest.fixture
def edited(base, tmp_path):
    save_edited(tmp_path / "edited", base, [((0,), DELTA), ((1,), DELTA)], sequential=True)
    return tmp_path / "edited"


@torch.no_grad()
def logits(model):
    model = model if isinstance(model, torch.nn.Module) else load_model(model, dtype="float32")
    return model(TOKENS).logits[0]


def assert_learns(found, frozen):
    """The same through the first period of 4, and then better on a text that repeats."""
    torch.testing.assert_close(found[:4], frozen[:4], rtol=1e-4, atol=1e-4)
    new, old = (torch.nn.functional.cross_entropy(x[:-1], TOKENS[0, 1:]) for x in (found, frozen))
    assert new < old - 0.1


@pytest.mark.parametrize("source", ["base", "edited"])
def test_it_equals_the_original_at_a_rate_of_zero_and_learns_otherwise(run, request, source):
    model = request.getfixturevalue(source)
    still = run(convert, model, periods=(4, 8), rate=0).output
    torch.testing.assert_close(logits(still), logits(model), rtol=1e-4, atol=1e-4)
    ctx = run(convert, model, periods=(4, 8, 16), rate=0.1)
    assert_learns(logits(ctx.output), logits(model))
    assert ctx.metrics["level_parameters"] == 2 * 3 * 32 * 48
    assert ctx.notes == ["No layer has the period 16."]


def test_training_goes_on_and_the_result_still_learns_in_context(run, base, tmp_path):
    corpus = write_corpus(tmp_path / "corpus", TEXT, tokenizer=Pretrained(base))
    converted = run(convert, base, periods=(4,), rate=0.1).output
    small = {"steps": 2, "batch": 2, "length": 12, "validation_tokens": 24}
    trained = run(language_model, corpus, converted, **small).output
    frozen = logits(AutoModelForCausalLM.from_pretrained(trained))
    assert not torch.allclose(frozen, logits(base), atol=1e-2)
    assert_learns(logits(trained), frozen)
    assert "frozen FFNs" in run(export, trained).notes[-1]
    with pytest.raises(ValueError, match="continuum memory system already"):
        run(convert, trained)


def test_an_export_says_that_transformers_runs_it_frozen(run, edited):
    converted = run(convert, edited, periods=(4,), rate=0.1).output
    ctx = run(export, converted)
    card = (ctx.output / "README.md").read_text()
    assert all("frozen FFNs" in x and "load_model" in x for x in (card, ctx.notes[-1]))
    plain = AutoModelForCausalLM.from_pretrained(ctx.output)
    torch.testing.assert_close(logits(plain), logits(edited), rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(logits(ctx.output), logits(converted), rtol=1e-3, atol=1e-3)
    with pytest.raises(ValueError, match="adapter cannot record"):
        run(export, converted, adapter=True)


def test_the_conversion_is_neither_lost_nor_credited_to_an_edit(run, base, edited, tmp_path):
    converted = run(convert, edited, periods=(4,), rate=0.1).output
    first, frozen = (run(rewind, x, at=1).output for x in (converted, edited))
    assert_learns(logits(first), logits(frozen))
    save_edited(tmp_path / "again", converted, [(None, DELTA)])
    check_edited(converted, tmp_path / "again", None)
    for after in (converted, tmp_path / "again"):
        with pytest.raises(ValueError, match="credit the edit with the conversion"):
            check_edited(base, after, None)


def test_a_copy_of_a_converted_hub_model_is_converted(base, tmp_path, monkeypatch):
    monkeypatch.setattr(pretrained, "fetch_model", lambda *_, **__: base)
    write_manifest(tmp_path, Manifest("hub", "some/model", base.name, continuum={"rate": 1}))
    pretrained.store_local_model(tmp_path, tmp_path / "copy")
    assert read_manifest(tmp_path / "copy").continuum == {"rate": 1}


def test_settings_and_models_that_do_not_fit_are_refused(run, base, tmp_path):
    save_edited(tmp_path / "single", base, [((0,), DELTA), ((1,), DELTA)])
    experts = write_tiny_model(tmp_path / "experts", "mixtral", num_hidden_layers=1)
    for model, options, message in [
        (base, {"layers": "1:5"}, "does not fit a model of 2 layers"),
        (base, {"layers": "top"}, "is not a range"),
        (base, {"layer_periods": {2: 32}}, "no layer 2"),
        (base, {"periods": (4, 6)}, "do not nest"),
        (experts, {}, "mixture of experts"),
        (tmp_path / "single", {}, "separate model for each record"),
    ]:
        with pytest.raises(ValueError, match=message):
            run(convert, model, **options)
