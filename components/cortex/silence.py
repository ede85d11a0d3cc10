"""Keeps writes away from ordinary text: by their start, by whitening and by a penalty.

The paper has none of these. All use the background, and none needs the model again, so a step can
cover many more tokens than its batch holds.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from retentia.components.cortex.aiming import Aimable, aim_writes, answer_length
from retentia.components.cortex.background import Background, collect_background, collect_replies
from retentia.components.cortex.settings import CortexSettings
from retentia.components.cortex.targets import Target
from retentia.components.models.decoder import PackedDecoder
from retentia.components.models.ffn import FFN
from retentia.components.training.tensor_cache import TensorCache

_GUARD = 0.1  # a guarded token's weight, that of one of the answer's being 1


@runtime_checkable
class Branch(Protocol):
    """A write beside the FFN, as the Structural one is, whose output is cheap to compute."""

    def whiten(self, inputs: Tensor) -> None:
        """Train in coordinates that whiten `inputs` [N, d]."""

    def loudness(self, ffn: FFN, x: Tensor, *routing: Tensor) -> Tensor:
        """[N]: the squared length of what the write adds for each of `x` [N, d]."""


@runtime_checkable
class Shuttable(Protocol):
    def shut(self, own: Tensor, usual: Tensor) -> None:
        """Start open at inputs like `own` [M, d], and shut at those like `usual` [N, d]."""


@dataclass(frozen=True)
class Silence:
    """E_j sqrt(Σ_l ‖write_l(x_lj)‖² / ‖h_lj‖²) over the background tokens j that a step covers.

    Unlike a square, the root keeps pressing on a write that is already small. With `each`, a step
    covers all tokens, and each has that weight however many they are.
    """

    layers: list[tuple[Branch | Aimable, FFN, Background]]
    tokens: int  # the most that a step covers
    each: float | None = None

    def __call__(self, step: int) -> Tensor:
        shares = []
        for write, ffn, background in self.layers:
            tokens = background if self.each else background.at(step, self.tokens)
            shares.append(write.loudness(ffn, tokens.inputs, *tokens.routing) / tokens.squares)
        # The root has no gradient at zero, where writes start.
        roots = (torch.stack(shares).sum(dim=0).clamp(min=0) + 1e-8).sqrt()
        return self.each * roots.sum() if self.each else roots.mean()


def calibrate(
    decoder: PackedDecoder,
    writes: Mapping[int, object],
    targets: Sequence[Target],
    settings: CortexSettings,
    cache: TensorCache | None = None,
) -> Silence | None:
    """Aim, whiten or shut the writes and make their penalty, as far as the settings ask."""
    branches = {layer: write for layer, write in writes.items() if isinstance(write, Branch)}
    aimed = {i: x for i, x in writes.items() if isinstance(x, Aimable) and settings.aims}
    shut = {} if aimed else {i: x for i, x in writes.items() if isinstance(x, Shuttable)}
    if not (aimed or shut or (branches and (settings.whiten or settings.silence))):
        return None
    backgrounds = collect_background(decoder, targets, settings, cache)
    if aimed and backgrounds:
        backgrounds = aim_writes(decoder, aimed, targets, backgrounds, settings)
    elif settings.whiten:
        for layer, background in backgrounds.items():
            branches[layer].whiten(background.inputs)
    if shut and backgrounds:
        for layer, own in collect_replies(decoder, targets, settings, cache).items():
            shut[layer].shut(own.inputs, backgrounds[layer].inputs)
    quiet: Mapping[int, Branch | Aimable] = aimed or branches
    layers = [(quiet[i], decoder.layout.ffns[i], x) for i, x in backgrounds.items()]
    each = _GUARD / answer_length(x.lesson for x in targets) if settings.guard else None
    return Silence(layers, settings.silence_tokens, each) if layers and settings.silence else None
