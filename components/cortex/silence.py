"""Keeps Structural writes away from ordinary text, by whitening and by a penalty.

The paper has neither. Both use the background: what the written FFNs read on the examples that are
to stay as they are. Neither needs the model again, so a step can cover many more tokens than its
batch holds.
"""

import random
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from retentia.components.cortex.settings import CortexSettings
from retentia.components.cortex.targets import Target, pack_limit
from retentia.components.models.decoder import PackedDecoder
from retentia.components.models.ffn import FFN
from retentia.components.training.tensor_cache import TensorCache

MOST_TOKENS = 16_384  # no further pack is read beyond this, which bounds the memory
STEP_TOKENS = 1024


@dataclass(frozen=True)
class Background:
    """N tokens at one layer of the original model, in random order."""

    inputs: Tensor  # [N, d], the FFN's
    squares: (
        Tensor  # [N], the squared length of the residual stream after the layer, in the FFN's units
    )
    routing: tuple[Tensor, ...] = ()  # in a mixture: the experts and their weights, [N, A] each

    def at(self, step: int) -> "Background":
        """Those that a step covers. Steps take them in turn."""
        parts = -(-len(self.inputs) // STEP_TOKENS)
        tokens = slice(step % parts, None, parts)
        routing = tuple(x[tokens] for x in self.routing)
        return Background(self.inputs[tokens], self.squares[tokens], routing)


def collect_background(
    decoder: PackedDecoder,
    targets: Iterable[Target],
    settings: CortexSettings,
    cache: TensorCache | None = None,
) -> dict[int, Background]:
    """For each written layer, from the nearby and generic examples. Empty if there are none."""
    kept = [target for target in targets if target.lesson.kind != "fact"]
    layers, limit = settings.written_layers(decoder.depth), pack_limit(settings, decoder.device)
    if cache is None or decoder.device.type != "cpu":  # on a GPU this pass is too quick to store
        cache = TensorCache()
    read = partial(_read_background, decoder, kept, layers, limit)
    found = cache.get(read, "background", list(layers), limit, [x.lesson.student for x in kept])
    backgrounds = {}
    for layer in layers if found else ():
        inputs, squares, *routing = (found[x] for x in sorted(found) if x.startswith(f"{layer}."))
        backgrounds[layer] = Background(inputs, squares, tuple(routing))
    return backgrounds


@torch.no_grad()
def _read_background(
    decoder: PackedDecoder, kept: list[Target], layers: range, limit: int
) -> dict[str, Tensor]:
    """The tensors of each layer's `Background` in turn, as `LAYER.0`, `LAYER.1` and so on."""
    packs = decoder.packs([target.lesson.student for target in kept], limit)
    draws = random.Random(0)  # so that all seeds share it
    draws.shuffle(packs)
    inputs: dict[int, list[tuple[Tensor, ...]]] = {layer: [] for layer in layers}
    squares: dict[int, list[Tensor]] = {layer: [] for layer in layers}
    taps = {layer: partial(_tap, inputs[layer]) for layer in layers}
    scale = decoder.layout.ffn_scale or 1.0
    count = 0
    for pack in packs:
        if count >= MOST_TOKENS:
            break
        count += len(pack.tokens)
        entries = [x for member in pack.members if (x := kept[member].entry) is not None]
        hidden = pack.spread(entries).to(decoder.device) if entries else None
        streams = decoder.states(pack, start=layers.start, hidden=hidden, writes=taps)
        for layer, stream in zip(layers, islice(streams, 1, None), strict=False):
            squares[layer].append(stream.float().square().sum(dim=-1) / scale**2)
    order = draws.sample(range(count), count)
    found = {}
    for layer in layers if count else ():
        x, *routing = (torch.cat(parts) for parts in zip(*inputs[layer], strict=True))
        for place, tensor in enumerate([x, torch.cat(squares[layer]), *routing]):
            found[f"{layer}.{place}"] = tensor[order]
    return found


def _tap(seen: list[tuple[Tensor, ...]], ffn: FFN, x: Tensor, *routing: Tensor) -> Tensor:
    seen.append((x.flatten(0, -2), *routing))
    return ffn(x, *routing)


@runtime_checkable
class Branch(Protocol):
    """A write beside the FFN, as the Structural one is, whose output is cheap to compute."""

    def whiten(self, inputs: Tensor) -> None:
        """Train in coordinates that whiten `inputs` [N, d]."""

    def loudness(self, ffn: FFN, x: Tensor, *routing: Tensor) -> Tensor:
        """[N]: the squared length of what the write adds for each of `x` [N, d]."""


@dataclass(frozen=True)
class Silence:
    """E_j sqrt(Σ_l ‖write_l(x_lj)‖² / ‖h_lj‖²) over the background tokens j that a step covers.

    Unlike a square, the root keeps pressing on a write that is already small.
    """

    layers: list[tuple[Branch, FFN, Background]]

    def __call__(self, step: int) -> Tensor:
        shares = []
        for write, ffn, background in self.layers:
            tokens = background.at(step)
            shares.append(write.loudness(ffn, tokens.inputs, *tokens.routing) / tokens.squares)
        # The root has no gradient at zero, where writes start.
        return (torch.stack(shares).sum(dim=0).clamp(min=0) + 1e-8).sqrt().mean()


def calibrate(
    decoder: PackedDecoder,
    writes: Mapping[int, object],
    targets: Iterable[Target],
    settings: CortexSettings,
    cache: TensorCache | None = None,
) -> Silence | None:
    """Whiten the writes and make their penalty, as far as the settings ask for either."""
    branches = {layer: write for layer, write in writes.items() if isinstance(write, Branch)}
    if not branches or not (settings.whiten or settings.silence):
        return None
    layers = [
        (branches[layer], decoder.layout.ffns[layer], background)
        for layer, background in collect_background(decoder, targets, settings, cache).items()
    ]
    for write, _, background in layers if settings.whiten else []:
        write.whiten(background.inputs)
    return Silence(layers) if layers and settings.silence else None
