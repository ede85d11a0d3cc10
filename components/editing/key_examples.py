"""What one fact's keys are fitted on: where each is to open, and where all must stay shut."""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from retentia.components.cortex.targets import Lesson
from retentia.components.data.examples import EncodedExample, Example
from retentia.components.editing.decoys import decoys, requests
from retentia.components.editing.interface import Case
from retentia.components.editing.keyed_settings import KeyedSettings
from retentia.components.editing.layer_reader import LayerReader, Reading, Tokens, Writes
from retentia.components.editing.tags import tagged_subject

_AUDIBLE = 0.06  # the share by which a wrong code must change an input, to count as a negative
_SIBLINGS = 64  # the most examples of earlier facts about its subject that an edit reads
_TAGGED_KEYS = 4  # an answer's first keys need the tag, and the others can go by the thread


def fact_examples(case: Case) -> list[Example]:
    return [example for example in case.examples if example.kind == "fact"]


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


class Gathered(NamedTuple):
    """One layer's view of them."""

    taught: Reading  # of the fact's examples
    inputs: Tensor  # [N, d], with those of `taught` first
    owners: Tensor  # [N], the key that each belongs to, or −1
    ends: list[tuple[int, str]]  # where each near example's prompt ends, and its last turn
    within: list[int]  # the near examples' other rows


class KeyExamples:
    def __init__(
        self,
        reader: LayerReader,
        encode: Callable[[Example], EncodedExample],
        case: Case,
        lessons: Mapping[Example, Lesson],
        near: Sequence[Example],
        generic: Sequence[Example],
        kept: Sequence[Tokens],
        wrong: Sequence[Writes],
    ) -> None:
        """`kept` are earlier facts' sequences, and `wrong` give the subject another code."""
        self._reader, self._encode, self._case, self._lessons = reader, encode, case, lessons
        self._near, self._generic, self._kept, self._wrong = near, generic, kept, wrong
        self.spelt = spelt_examples(case, encode)
        self.answer = tuple(encode(self.spelt[0]).answer)

    def gather(self, layer: int, tags: Writes) -> Gathered:
        reader = self._reader
        taught = reader.read([x.student for x in self._lessons.values()], layer, tags, sized=True)
        others = reader.read([*map(reader.tokens, self._near)], layer, tags)
        rows, ends = self._rows(others)
        far = reader.generic_inputs(self._generic, layer)
        kept = reader.read(self._kept, layer, tags).inputs
        nodes = dict(zip(self._lessons, taught.nodes, strict=True))
        right = {example: taught.inputs[own] for example, own in nodes.items()}
        mistagged = (x for y in self._wrong for x in self._mistagged(layer, {**tags, **y}, right))
        inputs = torch.cat([taught.inputs, others.inputs[rows], *mistagged, far, kept])
        begin = len(taught.inputs)
        return Gathered(
            taught,
            inputs,
            self._owners(nodes, len(inputs)).to(inputs.device),
            [(begin + x, y.student.user) for x, y in zip(ends, self._near, strict=True)],
            [begin + x for x in sorted({*range(len(rows))} - {*ends})],
        )

    def _owners(self, nodes: Mapping[Example, Tensor], count: int) -> Tensor:
        own, owners = fact_examples(self._case), torch.full((count,), -1)
        encoded = [self._encode(example) for example in own]
        keys = answer_keys([answer for _, _, answer in encoded])
        for example, (prompt, _, _), its in zip(own, encoded, keys, strict=True):
            owners[nodes[example][len(prompt) - 1 :][: len(its)]] = torch.tensor(its)
        return owners

    def _rows(self, reading: Reading) -> tuple[list[int], list[int]]:
        """The near examples' nodes that count, and where among those each prompt ends."""
        rows: dict[int, int] = {}
        ends = []
        for example, nodes in zip(self._near, reading.nodes, strict=True):
            prompt, _, reply = self._encode(example)
            # An earlier turn may hold the fact itself, and the original's reply may copy it.
            copies = example in self._case.examples and tuple(reply[:2]) == self.answer[:2]
            begin = len(prompt) - 1 if len(example.student.turns) > 1 else 0
            for node in nodes[begin : len(prompt) if copies else None].tolist():
                rows.setdefault(node, len(rows))
            ends.append(rows[int(nodes[len(prompt) - 1])])
        return [*rows], ends

    def _mistagged(
        self, layer: int, writes: Writes, right: Mapping[Example, Tensor]
    ) -> Iterator[Tensor]:
        """The answer's first inputs, as if its question named another subject, or none.

        Where no code arrives, an input is as the `right` one, and a key could not shun it.
        """
        examples = self.spelt[::3]
        reading = self._reader.read([*map(self._reader.tokens, examples)], layer, writes)
        for example, nodes in zip(examples, reading.nodes, strict=True):
            begin = len(self._encode(example).student) - 1
            wrong, own = (x[begin:][:_TAGGED_KEYS] for x in (reading.inputs[nodes], right[example]))
            yield wrong[(wrong - own).norm(dim=1) > _AUDIBLE * own.norm(dim=1)]


def spelt_examples(case: Case, encode: Callable[[Example], EncodedExample]) -> list[Example]:
    """Those whose answer is the one that the keys spell."""
    own = fact_examples(case)
    main = commonest([encode(x).answer for x in own])
    return [x for x in own if tuple(encode(x).answer) == main]


def near_examples(
    case: Case,
    answer: str,
    siblings: Iterable[Case],
    generic: Sequence[Example],
    settings: KeyedSettings,
    seed: int,
) -> list[Example]:
    """The rehearsal's, those of the subject's other facts, and made-up ones."""
    nearby = [example for example in case.examples if example.kind != "fact"]
    made = decoys(answer, nearby, generic, settings.decoys, seed)
    if subject := tagged_subject(case.fact):
        made += requests(case.fact, subject, settings.requests, seed)
    asked = [x for y in siblings for x in fact_examples(y)]
    return [*nearby, *random.Random(seed).sample(asked, min(_SIBLINGS, len(asked))), *made]
