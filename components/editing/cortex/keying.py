"""What keys are fitted on: the written FFN's inputs, and which of them belong to an answer."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import torch
from torch import Tensor

from retentia.components.data.examples import Example
from retentia.components.data.wording import find_subject, recasts
from retentia.components.models.chat import Chat
from retentia.components.models.decoder import PackedDecoder
from retentia.components.models.ffn import FFN
from retentia.components.models.packing import pack_sequences


@dataclass(frozen=True)
class Reading:
    """One layer's view of some sequences. A token that several share is there once."""

    inputs: Tensor  # [T, d], the FFN's, in float32
    sizes: Tensor  # [T], the root mean square of what a write would have to outweigh
    nodes: list[Tensor]  # for each sequence, the row of each of its tokens


@torch.no_grad()
def read_layer(
    decoder: PackedDecoder,
    layer: int,
    sequences: Sequence[Sequence[int]],
    limit: int,
    entries: Sequence[Tensor | None] = (None,),
) -> Reading:
    """`entries` are the sequences' streams before the layer, where they are known."""
    known = [entry for entry in entries if entry is not None]
    inputs, sizes, outputs, count = [], [], [], 0
    nodes: dict[int, Tensor] = {}

    def tap(ffn: FFN, x: Tensor, *routing: Tensor) -> Tensor:
        inputs.append(x.flatten(0, -2).float())
        outputs.append(ffn(x, *routing))
        return outputs[-1]

    for pack in pack_sequences(sequences, limit):
        start = layer if known else 0
        hidden = pack.spread([known[x] for x in pack.members]).to(decoder.device) if known else None
        streams = decoder.states(pack, start=start, hidden=hidden, writes={layer: tap})
        stream, output = next(islice(streams, layer - start + 1, None)), outputs.pop()
        scale = decoder.layout.ffn_scale  # None: the FFN's output is normalised before it is added
        rival = output.flatten(0, -2) if scale is None else stream / scale
        sizes.append(rival.float().square().mean(dim=-1).sqrt())
        nodes |= {x: own + count for x, own in zip(pack.members, pack.nodes, strict=True)}
        count += len(pack.tokens)
    empty = torch.zeros(0, decoder.layout.head.in_features, device=decoder.device)
    in_order = [nodes[member] for member in range(len(sequences))]
    return Reading(torch.cat([empty, *inputs]), torch.cat([empty[:, 0], *sizes]), in_order)


def commonest(answers: Sequence[Sequence[int]]) -> tuple[int, ...]:
    return Counter(map(tuple, answers)).most_common(1)[0][0]


def answer_keys(answers: Sequence[Sequence[int]]) -> list[list[int]]:
    """For each token of each answer, its key. Answers share the keys of a common beginning.

    Only the commonest answer gets keys, so another one's list ends where it departs from that.
    The first key is every answer's, since its question asks for the fact all the same.
    """
    main = commonest(answers)
    return [
        [0, *(end - 1 for end in range(2, len(main) + 1) if tuple(answer[:end]) == main[:end])]
        for answer in answers
    ]


def decoys(
    answer: str, nearby: Sequence[Example], generic: Sequence[Example], count: int, seed: int
) -> list[Example]:
    """`answer` out of place: as the reply to a generic question, and within a nearby reply.

    Without them the key for "II" in "James II" would open after any "James".
    """
    draws = random.Random(seed)
    asked = draws.sample(generic, min(count // 2, len(generic)))
    made = [replace(host, answer=answer) for host in asked]
    hosts = [host for host in nearby if host.answer.strip().count(" ") > 2]
    for host in draws.sample(hosts, min(count - count // 2, len(hosts))):
        words = host.answer.split(" ")
        begun = " ".join(words[: draws.randrange(2, len(words))])
        made.append(replace(host, answer=f"{begun} {answer.lstrip()}"))
    return made


def recast_prompts(example: Example, count: int) -> list[Chat]:
    """A generic question in other forms. Else a form that only the fact has would open its key."""
    question = example.student.user
    subject = find_subject(question, None)
    recast = recasts(question, subject, random.Random(question)) if subject else ()
    return [Chat.of(text) for text in islice(recast, count)]
