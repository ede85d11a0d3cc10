"""The optimizers of Nested Learning under the module that `train.language_model` fits."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from retentia.components.corpus.tokens import Corpus
from retentia.components.naming import Chosen
from retentia.components.training.distributed import whole_tensors
from retentia.components.training.language_model import LanguageModelling, prepare_sublayers
from retentia.components.training.settings import TrainingSettings
from tests.backbones import backbone
from tests.components.training.fits import TEXT, two_workers
from tests.components.training.recorder import Recorder
from tests.corpora import write_corpus


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return Corpus(write_corpus(tmp_path_factory.mktemp("corpus"), TEXT))


def fit(corpus, name, options=(), sharded=False, checkpointing=False, **settings):
    parts = {"channel": ("moe", {"experts": 4}), "layers": 1}
    model, ctx = backbone(vocabulary=corpus.vocabulary, **parts).float(), Recorder()
    prepare_sublayers(model, checkpointing=checkpointing, compiled=False)
    settings = TrainingSettings(
        optimizer=Chosen(name, dict(options)), validate_every=99, **settings
    )
    LanguageModelling(model, corpus, settings, length=12, validation_tokens=48).fit(
        ctx, sharded=sharded
    )
    return whole_tensors(model.state_dict()), ctx.values("val_loss")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("m3", {}),
        ("m3", {"mode": "literal"}),
        ("dgd", {"erase": 0, "lr": 1}),
        ("delta-momentum", {}),
        ("deep-momentum", {}),
    ],
)
def test_the_matrices_alone_lower_the_loss(corpus, name, options):
    _, losses = fit(corpus, name, options, steps=8, batch=4, lr=1e-12, weight_decay=0)
    assert losses[-1] < losses[0] - 0.01


def test_a_model_learns_under_dgd_as_printed(corpus):
    _, losses = fit(corpus, "dgd", steps=8, batch=4, lr=3e-2)
    assert losses[-1] < losses[0] - 0.5


SHORT = {"steps": 2, "batch": 6, "clip": 0.1, "lr": 1e-12}
DISTRIBUTED = {
    # Three rows a pass, which two workers share unevenly.
    "dgd": {"options": {"lr": 1}, "accumulate": 2, "checkpointing": True},
    "m3": {"sharded": True},
    "deep-momentum": {"sharded": True},
}


def work(corpus, folder, rank):
    for name, how in DISTRIBUTED.items():
        save_file(fit(corpus, name, **how, **SHORT)[0], folder / f"{name}{rank}")
    with pytest.raises(ValueError, match="DGD cannot train sharded weights"):
        fit(corpus, "dgd", sharded=True, **SHORT)


@pytest.mark.skipif(torch.accelerator.is_available(), reason="only a fork can share this module")
def test_two_workers_get_what_one_gets(corpus, tmp_path):
    with two_workers(work, corpus, tmp_path):
        alone = {
            x: fit(corpus, x, how.get("options", ()), **SHORT)[0] for x, how in DISTRIBUTED.items()
        }
    for name, expected in alone.items():
        for rank in "01":
            found = load_file(tmp_path / f"{name}{rank}")
            torch.testing.assert_close(found, expected, rtol=0, atol=1e-4 if name == "m3" else 1e-6)
