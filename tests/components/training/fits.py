"""A tiny language model's fit, alone or as one of several workers."""

import os
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

from retentia.components.backbone.model import build_model
from retentia.components.corpus.tokens import Corpus
from retentia.components.naming import Chosen
from retentia.components.training.distributed import whole_tensors
from retentia.components.training.language_model import LanguageModelling
from retentia.components.training.settings import TrainingSettings
from tests.backbones import architecture
from tests.components.training.checkpoints import Crash, attempt

TEXT = "".join(f"The {x * 7 % 13} cats sat on {x % 5} mats. " for x in range(120))
PARTS = {"channel": ("moe", {"experts": 4}), "residual": "simplehc", "layers": 2}


def module(corpus, optimizer="muon", parts=PARTS, **options):
    text = Corpus(corpus)
    model = build_model(architecture(**parts), text.vocabulary, text.end_token)
    settings = TrainingSettings(
        **{"steps": 6, "batch": 6, "optimizer": Chosen(optimizer)} | options
    )
    return LanguageModelling(model, text, settings, length=12, validation_tokens=48)


def fit(corpus, store, crash_after=float("inf"), sharded=False, **options):
    """The final weights, and the points logged as (name, step, value)."""
    ctx, points = attempt(store, crash_after)
    trained = module(corpus, **options)
    trained.fit(ctx, sharded=sharded)
    return whole_tensors(trained.model.state_dict()), points.taken


def _work(corpus, folder):
    """As one worker: DDP; FSDP; and FSDP that is stopped and resumed, on Muon."""
    store = folder / f"store{os.environ['RANK']}"
    results = {
        "ddp": fit(corpus, store / "a", optimizer="adamw", accumulate=2)[0],
        "fsdp": fit(corpus, store / "b", optimizer="adamw", accumulate=2, sharded=True)[0],
        "muon": fit(corpus, store / "c", sharded=True)[0],
    }
    begin = LanguageModelling.loss

    def stop(self, draw):
        if draw.step == 3:
            raise Crash
        return begin(self, draw)

    LanguageModelling.loss = stop
    try:
        fit(corpus, store / "d", sharded=True)
    except Crash:
        LanguageModelling.loss = lambda self, draw: begin(self, draw) if draw.step >= 3 else None
        results["resumed"] = fit(corpus, folder / "store0" / "d", sharded=True)[0]
    for name, weights in results.items() if os.environ["RANK"] == "0" else ():
        save_file(weights, folder / f"{name}.safetensors")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    _work(*map(Path, sys.argv[1:]))
