"""A model that is trained here is a model like any other."""

import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from pydantic import ValidationError

from retentia.components.corpus.settings import Pretrained
from retentia.components.data.edits import save_records
from retentia.components.data.examples import save_examples
from retentia.components.data.records import Record
from retentia.components.models.folder import load_model, load_tokenizer
from retentia.components.models.likelihood import token_likelihoods
from retentia.components.models.pretrained import store_local_model
from retentia.pipelines.backbone import Backbone
from retentia.pipelines.cortex.consolidate import consolidate
from retentia.pipelines.diagnose.gradient_spread import gradient_spread
from retentia.pipelines.diagnose.paths import paths
from retentia.pipelines.edit.batch import batch
from retentia.pipelines.edit.statistics import statistics
from retentia.pipelines.method import Method
from retentia.pipelines.model.export import export
from retentia.pipelines.train.language_model import language_model
from tests.components.training.fits import TEXT
from tests.corpora import write_corpus
from tests.pipelines.cortex.test_consolidate import GENERIC, fact, reply
from tests.pipelines.lessons import Recorder
from tests.tiny import write_tiny_model

SMALL = {"steps": 4, "batch": 2, "length": 16, "validation_tokens": 32}
CURVES = {"lr": {1: 1, 2: 2, 3: 2, 4: 1}, "grad_norm": {1: 99, 2: 1, 3: 5, 4: 4}}
BACKBONES = {
    "dense": {"residual": "simplehc"},
    "paper": {
        "mixer": {"name": "mla", "options": {"window": 8, "full_every": 2}},
        "channel": {"name": "moe", "options": {"experts": 4, "dense_layers": 1}},
        "residual": "mhc",
        "tie_embeddings": True,
    },
}


def run(stage, folder, *inputs, **options):
    folder.mkdir()
    ctx = Recorder(folder, folder.with_name("parts"))
    ctx.producer = lambda _: SimpleNamespace(curves=CURVES)
    stage(ctx, *inputs, **options)
    return ctx


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"), TEXT)


@pytest.fixture(scope="module")
def models(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    for name, parts in BACKBONES.items():
        backbone = Backbone(width=32, layers=3, **parts)
        run(language_model, folder / name, corpus, backbone=backbone, **SMALL)
    return {name: folder / name for name in BACKBONES}


@pytest.mark.parametrize("name", BACKBONES)
def test_cortex_teaches_it_and_shared_prefixes_score_it_right(models, name, tmp_path):
    taught = fact(0, "Which river?", "Oz", given=True)
    save_examples([taught, *GENERIC], tmp_path)
    options = {"steps": 40, "lr": 0.05, "width": 8, "silence": 0, "dtype": "float32"}
    edited = run(consolidate, tmp_path / "edited", models[name], tmp_path, **options).output
    model = load_model(edited, dtype="float32")
    assert reply(model, load_tokenizer(edited), taught).strip() == "Oz"

    pairs = [([1, 2, 3], [4, 5]), ([1, 2, 6], [7])]
    scores = model(torch.tensor([[1, 2, 6]])).logits[0, -1].log_softmax(-1)
    found = token_likelihoods(model, pairs)[1].log_probability
    assert found == pytest.approx(scores[7].item(), abs=1e-4)


@pytest.mark.parametrize("editor", ["rome", "memit", "lora-ce"])
def test_baseline_editors_raise_the_answer(models, editor, tmp_path):
    base, edit = models["dense"], Record("Which river is in Vale?", "Tes", subject="Vale")
    save_records([edit], tmp_path)
    (text := tmp_path / "text.txt").write_text(TEXT)
    keys = run(statistics, tmp_path / "keys", base, layers=":100%", text=text, dtype="float32")
    inputs = base, tmp_path, None, keys.output
    ctx = run(batch, tmp_path / "edited", *inputs, method=Method(name=editor), dtype="float32")
    pair = list(b"Question: Which river is in Vale?\nAnswer:"), list(b" Tes")
    before, after = (
        token_likelihoods(load_model(each, dtype="float32"), [pair])[0].log_probability
        for each in (base, ctx.output)
    )
    assert after > before + 0.5


def test_its_export_loads_as_the_card_says(models, tmp_path):
    output = run(export, tmp_path / "out", models["paper"], dtype="float32").output
    (card,) = output.rglob("README.md")
    code = re.search(r"```python\n(.*?)```", card.read_text(), re.DOTALL)[1]
    ask = "print(model(**tokenizer('The 7 cats', return_tensors='pt')).logits[0, -1, 5].item())"
    script = f"folder = {str(card.parent)!r}\n{code}\n{ask}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    model = load_model(models["paper"], dtype="float32")
    expected = model(torch.tensor([list(b"The 7 cats")])).logits[0, -1, 5].item()
    assert float(done.stdout) == pytest.approx(expected, abs=1e-4)
    assert store_local_model(card.parent, tmp_path / "again") >= model.num_parameters()


def test_training_goes_on_from_a_model_with_the_same_tokenizer(models, corpus, tmp_path):
    first = run(language_model, tmp_path / "a", corpus, models["dense"], **SMALL)
    second = run(language_model, tmp_path / "b", corpus, first.output, **SMALL)
    assert second.metrics["val_loss"] < first.metrics["val_loss"]
    with pytest.raises(ValueError, match="either it or `backbone`"):
        run(language_model, tmp_path / "c", corpus, first.output, backbone=Backbone(width=64))
    other = write_corpus(tmp_path / "bpe", TEXT, tokenizer="bpe", vocabulary=270)
    with pytest.raises(ValueError, match="another tokenizer"):
        run(language_model, tmp_path / "d", other, first.output)


def test_the_diagnostics_read_a_trained_model(models, corpus, tmp_path):
    ctx = run(paths, tmp_path / "paths", models["paper"], corpus, length=16)
    assert ctx.metrics["path_coefficient"] == pytest.approx(2, abs=0.1)  # n · 1/2 · 1
    assert len(ctx.samples) == 6
    gradient_spread(ctx, tmp_path, window=2)
    assert (ctx.metrics["largest_spread"], ctx.metrics["largest_norm"]) == (2, 5)


def test_mistakes_in_a_backbone_are_found_without_training():
    with pytest.raises(ValidationError, match="width 50 does not divide into 4 heads"):
        Backbone(width=50)
    with pytest.raises(ValidationError, match="option 'mix' of the residual scheme 'mhc'"):
        Backbone(residual={"name": "mhc", "options": {"mix": "none"}})


def test_the_card_of_a_model_that_was_trained_further_keeps_its_base_s_licence(tmp_path):
    base = write_tiny_model(tmp_path / "base")
    text = write_corpus(tmp_path / "text", TEXT, tokenizer=Pretrained(base))
    trained = run(language_model, tmp_path / "trained", text, base, **SMALL).output
    card = (run(export, tmp_path / "out", trained).output / "README.md").read_text()
    assert "trained with Retentia from a local model" in card
    assert "licence applies" in card
