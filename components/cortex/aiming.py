"""The start `init: answers`: each new channel begins open at one place in a fact's answer.

From a random start, a few dozen steps go on telling the answer's tokens apart, and leave the gates
half open on other text. This is only a start: G, U and D are all trained from it.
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


@runtime_checkable
class Aimable(Protocol):
    def aim(self, ffn: FFN, aims: Tensor, own: Tensor, background: Background) -> None:
        """Open channel j at `aims` [k, d]. `own` [N, d] are all inputs along the answers."""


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
) -> None:
    """A channel's aim is the mean input at its place, over all examples of the fact."""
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
    for layer, wanted in zip(sorted(writes), aimed.split(settings.width), strict=True):
        found = torch.cat(inputs[layer])
        shares = (wanted[:, None] == torch.tensor(places)).to(found)  # [k, N]
        aims = shares @ found / shares.sum(dim=1, keepdim=True)
        writes[layer].aim(decoder.layout.ffns[layer], aims, found, backgrounds[layer])
