"""Streams documents through a model's levels, which keep what they learn from one to the next."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial

import torch
from torch import Tensor
from transformers import PreTrainedModel

from retentia.components.models.context import check_window
from retentia.components.streaming.level_settings import ConversionSettings
from retentia.components.streaming.levels import (
    Learned,
    ffn_levels,
    learn,
    offsets_added,
    take_steps,
)
from retentia.components.streaming.stream import MixerCache, plain_forward


class Learner:
    """The model's FFNs are the levels. The model itself is not changed."""

    def __init__(self, model: PreTrainedModel, settings: ConversionSettings) -> None:
        self.model, self.levels = model, ffn_levels(model, settings)
        self.learned: Learned = {}
        self.clock = 0  # positions learned from so far

    @torch.no_grad()
    def read(self, tokens: Sequence[int], scored: Sequence[bool] | None = None) -> None:
        """One document, which attention sees alone. `scored` picks the tokens that are targets."""
        check_window(self.model, "A document", len(tokens) - 1)
        ids = torch.tensor([tokens], device=self.model.device)
        labels = ids if scored is None else ids.where(torch.tensor(scored, device=ids.device), -100)
        context, segment = MixerCache(), self.levels.segment
        while (start := context.position) < len(tokens) - 1:
            stop = min(len(tokens) - 1, start + segment - self.clock % segment)
            run = partial(context.read, plain_forward(self.model), ids[:, start:stop])
            if ((targets := labels[:, start + 1 : stop + 1]) >= 0).any():
                logits = learn(self.levels, self.learned, run, targets)
            else:
                with offsets_added(self.levels, self.learned):
                    logits = run(1)
            if not logits.isfinite().all():
                raise FloatingPointError("The levels have diverged. Lower `rate`, or set `clip`.")
            context, self.clock = context.mapped(Tensor.detach), self.clock + stop - start
            take_steps(self.levels, self.learned, self.clock)

    def applied(self) -> AbstractContextManager[object]:
        """Within the block, the model has the offsets of `delta()`, unrounded in any dtype."""
        learned = dict(self.learned)
        take_steps(self.levels, learned, 0)
        return offsets_added(self.levels, learned)

    def delta(self, *, rank: int | None = None) -> dict[str, Tensor]:
        """The levels' offsets, for `merge_delta`. The learner can go on afterwards.

        They include the steps that unfinished periods would take. With a `rank`, only so many of
        each offset's strongest directions are kept.
        """
        learned, delta = dict(self.learned), {}
        take_steps(self.levels, learned, 0)
        for name in self.levels.matrices:
            if (offset := learned.get(f"offset.{name}")) is None:
                continue
            if rank is None or 2 * rank >= min(offset.shape[1:]):
                delta[f"{name}.dense"] = offset[0]
            else:
                left, sizes, right = torch.svd_lowrank(offset[0], rank, niter=3)
                delta |= {f"{name}.left": left * sizes, f"{name}.right": right.T}
        return delta
