"""The start `init: answers`: each new channel, or rank, begins at one place in a fact's answer.

From a random start, a few dozen steps go on telling the answer's tokens apart, and leave the gates
half open on other text. This is only a start: all of a write is trained from it.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import count, cycle, islice
from statistics import median_low
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from retentia.components.cortex.background import Background, read_layers
from retentia.components.cortex.settings import CortexSettings
from retentia.components.cortex.targets import Lesson, Target, pack_limit
from retentia.components.models.decoder import PackedDecoder
from retentia.components.models.ffn import FFN

_OPENING = 4  # one channel in so many is for the first token, which has the most to decide
_ATTENTION_PACE = 0.01  # products on attention have no aim and no penalty, so they must move slowly


@runtime_checkable
class Aimable(Protocol):
    def aim(
        self, ffn: FFN, shares: Tensor, own: Tensor, background: Background
    ) -> Background | None:
        """Aim channel j at the mean, by `shares` [k, N], of the answers' inputs `own` [N, d].

        Gives the background as `loudness` takes it, or None if this FFN's write cannot be aimed.
        """

    def loudness(self, ffn: FFN, x: Tensor, *routing: Tensor) -> Tensor:
        """As a `Branch`'s."""


def answer_length(lessons: Iterable[Lesson]) -> int:
    """The usual one among those that teach a fact."""
    return median_low([len(x.answer_positions) for x in lessons if x.kind == "fact"] or [1])


def least_width(length: int, layers: int) -> int:
    """The channels per layer that give each of an answer's tokens its own."""
    return math.ceil((length + (length - 1) / (_OPENING - 1)) / layers)


def aimed_places(length: int, channels: int) -> list[int]:
    """For each channel, from the lowest layer up, the place of its token in the answer."""
    later = cycle(range(1, length) or [0])
    return [*islice((next(later) if i % _OPENING else 0 for i in count()), channels)]


@torch.no_grad()
def aim_writes(
    decoder: PackedDecoder,
    writes: Mapping[int, Aimable],
    targets: Sequence[Target],
    backgrounds: Mapping[int, Background],
    settings: CortexSettings,
) -> dict[int, Background]:
    """A channel's aim is the mean input at its place, over all examples of the fact.

    Gives what `aim` gave, for the layers whose writes could be aimed.
    """
    facts = [target for target in targets if target.lesson.kind == "fact"]
    inputs, places = defaultdict(list), list[int]()
    limit, layers = pack_limit(settings, decoder.device), settings.written_layers(decoder.depth)
    for pack in decoder.packs([x.lesson.student for x in facts], limit):
        own = (facts[member].lesson.answer_positions for member in pack.members)
        rows = [nodes[list(x)] for x, nodes in zip(own, pack.nodes, strict=True)]
        places += [place for each in rows for place in range(len(each))]
        for layer, read in read_layers(decoder, pack, facts, layers).items():
            inputs[layer].append(read.inputs[torch.cat(rows)].float())
    length = answer_length(x.lesson for x in facts)
    aimed = torch.tensor(aimed_places(length, len(writes) * settings.width))
    heard = {}
    for layer, wanted in zip(sorted(writes), aimed.split(settings.width), strict=True):
        found = torch.cat(inputs[layer])
        shares = (wanted[:, None] == torch.tensor(places)).to(found)  # [k, N]
        shares /= shares.sum(dim=1, keepdim=True)
        write, ffn = writes[layer], decoder.layout.ffns[layer]
        if background := write.aim(ffn, shares, found, backgrounds[layer]):
            heard[layer] = background
            if products := getattr(write, "attention_products", None):
                products.scale *= _ATTENTION_PACE
    return heard
