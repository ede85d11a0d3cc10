"""The background: what the written FFNs read on the examples that are to stay as they are."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Self

import torch
from torch import Tensor

from retentia.components.cortex.settings import CortexSettings
from retentia.components.cortex.targets import Lesson, Target, pack_limit
from retentia.components.models.decoder import PackedDecoder
from retentia.components.models.ffn import FFN
from retentia.components.models.packing import Pack
from retentia.components.training.tensor_cache import TensorCache


@dataclass(frozen=True)
class Background:
    """N tokens at one layer, without the new write."""

    inputs: Tensor  # [N, d], the FFN's
    squares: Tensor  # [N], the squared length of what a write would have to outweigh
    routing: tuple[Tensor, ...] = ()  # in a mixture: the experts and their weights, [N, A] each

    @classmethod
    def of(cls, tensors: Iterable[Tensor]) -> Self:
        inputs, squares, *routing = tensors
        return cls(inputs, squares, tuple(routing))

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.inputs, self.squares, *self.routing

    def at(self, step: int, most: int) -> Self:
        """Those that a step covers. Steps take them in turn."""
        parts = -(-len(self.inputs) // most)
        return self.of(x[step % parts :: parts] for x in self.tensors)


def collect_background(
    decoder: PackedDecoder,
    targets: Sequence[Target],
    settings: CortexSettings,
    cache: TensorCache | None = None,
) -> dict[int, Background]:
    """For each written layer, in random order. Empty if all examples teach a fact."""
    kept = [target for target in targets if target.lesson.kind != "fact"]
    openings = {token for x in targets if x.lesson.kind == "fact" for token in _reply(x.lesson)[:1]}
    spans = [
        _guarded(x.lesson, openings) if settings.guard else range(len(x.lesson.student))
        for x in kept
    ]
    return _collect(decoder, kept, spans, settings.background_tokens, settings, cache)


def collect_replies(
    decoder: PackedDecoder,
    targets: Sequence[Target],
    settings: CortexSettings,
    cache: TensorCache | None = None,
) -> dict[int, Background]:
    """The background's counterpart: the tokens at which a taught answer is due."""
    taught = [target for target in targets if target.lesson.kind == "fact"]
    spans = [target.lesson.answer_positions for target in taught]
    return _collect(decoder, taught, spans, settings.background_tokens // 2, settings, cache)


def _collect(
    decoder: PackedDecoder,
    kept: list[Target],
    spans: list[range],
    most: int,
    settings: CortexSettings,
    cache: TensorCache | None,
) -> dict[int, Background]:
    layers, limit = settings.written_layers(decoder.depth), pack_limit(settings, decoder.device)
    if cache is None or decoder.device.type != "cpu":  # on a GPU this pass is too quick to store
        cache = TensorCache()
    read = partial(_read_background, decoder, kept, spans, layers, limit, most)
    key = [(x.lesson.student, span.start, span.stop) for x, span in zip(kept, spans, strict=True)]
    found = cache.get(read, "background", list(layers), limit, most, key)
    return {
        layer: Background.of(found[x] for x in sorted(found) if x.startswith(f"{layer}."))
        for layer in (layers if found else ())
    }


def _guarded(lesson: Lesson, openings: set[int]) -> range:
    """The positions at which a write can be silent without failing its fact.

    A nearby prompt may hold the fact in an earlier turn, and its reply may repeat the answer.
    """
    if lesson.kind == "generic":
        return range(len(lesson.student))
    return lesson.answer_positions[: 1 if openings.intersection(_reply(lesson)) else None]


def _reply(lesson: Lesson) -> tuple[int, ...]:
    return lesson.student[lesson.answer_positions.start + 1 :]


@torch.no_grad()
def _read_background(
    decoder: PackedDecoder,
    kept: list[Target],
    spans: list[range],
    layers: range,
    limit: int,
    most: int,  # tokens, beyond which no further pack is read
) -> dict[str, Tensor]:
    """The tensors of each layer's `Background` in turn, as `LAYER.0`, `LAYER.1` and so on."""
    packs = decoder.packs([target.lesson.student for target in kept], limit)
    draws = random.Random(0)  # so that all seeds share it
    draws.shuffle(packs)
    parts: dict[int, list[list[Tensor]]] = {layer: [] for layer in layers}
    count = 0
    for pack in packs:
        if count >= most:
            break
        pairs = zip(pack.members, pack.nodes, strict=True)
        rows = torch.cat([nodes[list(spans[member])] for member, nodes in pairs]).unique()
        count += len(rows)
        for layer, read in read_layers(decoder, pack, kept, layers).items():
            parts[layer].append([x[rows] for x in read.tensors])
    order = draws.sample(range(count), count)
    return {
        f"{layer}.{place}": torch.cat(tensors)[order]
        for layer in layers
        for place, tensors in enumerate(zip(*parts[layer], strict=True))
    }


def read_layers(
    decoder: PackedDecoder, pack: Pack, targets: Sequence[Target], layers: range
) -> dict[int, Background]:
    """At every node of a pack of the students of `targets`."""
    seen: dict[int, list[Tensor]] = {}

    def tap(layer: int, ffn: FFN, x: Tensor, *routing: Tensor) -> Tensor:
        output = ffn(x, *routing)
        seen[layer] = [x.flatten(0, -2), output.flatten(0, -2), *routing]
        return output

    entries = [x for member in pack.members if (x := targets[member].entry) is not None]
    hidden = pack.spread(entries).to(decoder.device) if entries else None
    taps = {layer: partial(tap, layer) for layer in layers}
    streams = decoder.states(pack, start=layers.start, hidden=hidden, writes=taps)
    found = {}
    for layer, stream in zip(layers, islice(streams, 1, None), strict=False):
        inputs, output, *routing = seen.pop(layer)
        outweighed = decoder.outweighed(stream, output).unflatten(-1, (-1, inputs.shape[-1]))
        squares = outweighed.float().square().sum(dim=-1).mean(dim=-1)  # each gets the write
        found[layer] = Background.of([inputs, squares.to(inputs.device), *routing])
    return found
