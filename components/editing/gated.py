"""The editor `gated`: a vector that is added at a subject's last token, and nowhere else.

The vector is found as ROME finds its value (arXiv 2202.05262). ROME then writes it into a matrix
that every token passes, so each edit adds noise to all text, and the noise adds up. Here it gets
channels of its own, which are shut on other text, as an entry of GRACE's codebook is (arXiv
2211.11031). All are in one layer, whose inputs no edit changes, so a key never goes stale.
"""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, cycle, islice

import torch
from torch import Tensor

from retentia.components.data.examples import Example
from retentia.components.data.records import normalised
from retentia.components.data.wording import similar_names
from retentia.components.editing.baselines.key_statistics import (
    down_projection,
    sampled_corpus,
    sampled_exchanges,
)
from retentia.components.editing.baselines.locating import (
    Posed,
    Poser,
    Row,
    locate_subject,
    optimise_value,
)
from retentia.components.editing.detector import Detector
from retentia.components.editing.gated_settings import GatedSettings
from retentia.components.editing.interface import Bench, Case, Change, Editor
from retentia.components.editing.keys import joined, scaled, whitening
from retentia.components.models.chat import Chat
from retentia.components.models.decoder import PackedDecoder
from retentia.components.models.delta import Delta, merge_delta, merged
from retentia.components.models.ffn import FFN, check_shuts
from retentia.components.models.layer_ranges import choose_layer
from retentia.components.models.packing import Pack

_RISE = 0.15  # above the threshold, until the vector has its full size
_USUAL, _HARDEST = 1024, 512  # the inputs that a key is fitted against, however many are kept
_TALK = 32  # sampled exchanges, from which follow-ups are drawn
_INPUTS = "inputs"


def _silent(done: int, total: int, unit: str) -> None:
    """The stage's bar counts edits."""


@dataclass(frozen=True)
class _Subject:
    cases: Mapping[str, Case]  # its facts that still stand, by question
    write: Delta
    inputs: Tensor  # [N, d], along those facts. Other subjects' channels must stay shut there.


class Gated(Editor):
    """One vector holds all facts about a subject. A further one cancels it, and finds a new one."""

    def __init__(self, bench: Bench, settings: GatedSettings) -> None:
        super().__init__(bench)
        self.settings, self._decoder = settings, PackedDecoder(bench.model)
        self._layer = choose_layer(settings.layer, self._decoder.depth)
        self._site = down_projection(bench.model, self._layer).module
        self._ffn = self._decoder.layout.ffns[self._layer]
        check_shuts(self._ffn, "gated")
        self._poser = Poser(bench, settings, in_chats=True)
        key = "ordinary inputs", self._layer, settings.ordinary_tokens, bench.seed
        self._ordinary = bench.cache.get(self._read_ordinary, *key)[_INPUTS].to(bench.model.device)
        self._mean = self._ordinary.mean(dim=0)
        self._basis = whitening(self._ordinary - self._mean, floor=1)
        self._subjects: dict[str, _Subject] = {}
        self._talk: list[tuple[str, str]] = []  # unrelated questions, each with its reply
        if self._poser.chat and bench.tokenizer.chat_template and settings.follow_ups:
            talk = sampled_exchanges(bench.model, bench.tokenizer, _TALK, bench.seed, _silent)
            self._talk = [(chat.user, reply.text) for chat, reply in talk]

    def check(self, case: Case) -> None:
        self._poser.pose(case)

    def edit(self, cases: Sequence[Case], generic: Sequence[Example]) -> Change:
        """`Change.kept` has each subject's own write and inputs, under its place in the batch."""
        subjects, deltas, kept = dict(self._subjects), list[Delta](), dict[str, Tensor]()
        groups = self._standing(cases)
        with merged(self.bench.model, {}, even=False) as model:  # which puts the weights back
            for place, (name, standing) in enumerate(groups.items()):
                undo = scaled(subjects.pop(name).write, -1) if name in subjects else {}
                merge_delta(model, undo, even=False)
                new = subjects[name] = self._teach(standing, [*subjects.values()])
                merge_delta(model, new.write, even=False)
                deltas += [undo, new.write]
                kept |= {f"{place} {x}": y for x, y in {**new.write, _INPUTS: new.inputs}.items()}
                self.bench.reporter.progress(place + 1, len(groups), "subjects")
        return Change.added(joined(deltas), kept)

    def remember(self, cases: Sequence[Case], change: Change) -> None:
        for place, (name, standing) in enumerate(self._standing(cases).items()):
            start = f"{place} "
            own = {x.removeprefix(start): y for x, y in change.kept.items() if x.startswith(start)}
            own = {x: y.to(self._ordinary.device) for x, y in own.items()}
            inputs = own.pop(_INPUTS)
            self._subjects[name] = _Subject(standing, own, inputs)

    def _standing(self, cases: Sequence[Case]) -> dict[str, dict[str, Case]]:
        """For each of their subjects, the latest fact for each question, earlier edits included.

        The vector for "Salt" may open within "Salt Lake" too, which is therefore taught anew.
        """
        groups: dict[str, dict[str, Case]] = {}
        for case in cases:
            name = locate_subject(case)[0].casefold()
            earlier = self._subjects[name].cases if name in self._subjects else {}
            groups.setdefault(name, dict(earlier))[normalised(case.fact.question)] = case
        for name, subject in self._subjects.items():
            if any(name.startswith(x) and not name[len(x) :][:1].isalnum() for x in groups):
                groups.setdefault(name, dict(subject.cases))
        return dict(sorted(groups.items()))  # a name before those that it begins

    def _teach(self, standing: Mapping[str, Case], others: Sequence[_Subject]) -> _Subject:
        posed = [self._poser.pose(case) for case in standing.values()]
        # The facts take turns, so that none is trained last.
        contexts = [*chain(*zip(*(x.contexts for x in posed), strict=False))]
        named, similar = self._mentions([*standing.values()][-1])
        rows = [*contexts, *named, *similar]
        whole = [x.tokens + x.target for x in contexts[: len(posed)]]
        inputs, streams = self._read([*whole, *(x.tokens[: x.subject + 1] for x in rows)])
        along, ends = inputs[: len(posed)], torch.stack([x[-1] for x in inputs[len(posed) :]])
        own, mistaken = ends.split([len(rows) - len(similar), len(similar)])
        # The answer may name the subject again, so it does not count against the key.
        pairs = zip(along, contexts, strict=False)
        around = [
            part for x, y in pairs for part in (x[: y.subject], x[y.subject + 1 : len(y.tokens)])
        ]
        detector = self._detector(own, torch.cat([mistaken, *around]), [x.inputs for x in others])

        later, kept = self._in_conversation([*standing.values()], others)
        fact = Posed(posed[-1].label, (*contexts, *later), posed[-1].essence, tuple(kept))
        settings = replace(self.settings, steps=self.settings.steps * len(posed))
        stream = streams[len(posed)][-1]
        value = optimise_value(self.bench.model, fact, stream, self._layer, self._site, settings)
        write = {f"{self._layer}.{x}": y for x, y in detector.write(value).delta().items()}
        return _Subject(standing, write, torch.cat(along))

    def _in_conversation(
        self, cases: Sequence[Case], others: Sequence[_Subject]
    ) -> tuple[list[Row], list[Row]]:
        """The facts after another subject's, and turns after them that are to be left alone.

        The vector stays in view for the rest of a chat, and would otherwise answer every turn.
        """
        if not self._talk:
            return [], []
        draws = random.Random(f"{self.bench.seed} {cases[-1].fact.question}")
        chosen = draws.sample(others, min(len(others), self.settings.follow_ups // 2))
        taught = [
            (x.fact.question, x.fact.answer) for y in chosen for x in islice(y.cases.values(), 1)
        ]
        turns = [*taught, *draws.choices(self._talk, k=self.settings.follow_ups - len(taught))]
        later = [
            self._poser.row(x.fact.question.strip(), locate_subject(x).end(), x, Chat.from_turns(y))
            for x in cases
            for y in taught[:1]
        ]
        return later, [self._poser.followed(x, *y) for x, y in zip(cycle(cases), turns)]

    def _mentions(self, case: Case) -> tuple[list[Row], list[Row]]:
        """The subject without its question, and other names in its place in the question."""
        found, draws = locate_subject(case), random.Random(self.bench.seed)
        names = islice(similar_names(found[0], draws), self.settings.similar_names)
        leads = dict.fromkeys(self._poser.prefixes)
        named, similar = (
            [x + found[0] for x in leads],
            [found.string[: found.start()] + x for x in names],
        )
        own, other = ([self._poser.row(x, len(x), case) for x in y] for y in (named, similar))
        return [x for x in own if x.subject], other

    def _detector(self, own: Tensor, near: Tensor, others: Sequence[Tensor]) -> Detector:
        """Open at the inputs `own`, and shut at `near`, at `others` and on ordinary text."""
        known = torch.cat([self._ordinary[_USUAL:], *others])
        likeness = known @ (self._basis @ (self._basis @ (own.mean(dim=0) - self._mean)))
        hardest = known[likeness.topk(min(_HARDEST, len(known))).indices]
        inputs = torch.cat([own, near, hardest, self._ordinary[:_USUAL]])
        is_own = torch.arange(len(inputs), device=inputs.device) < len(own)
        rise = self.settings.threshold, self.settings.threshold + _RISE
        return Detector(self._ffn, inputs, is_own, rise, basis=self._basis)

    def _read_ordinary(self) -> dict[str, Tensor]:
        """Each distinct input once, in random order."""
        bench, count = self.bench, self.settings.ordinary_tokens
        corpus = sampled_corpus(bench.model, bench.tokenizer, count, bench.seed, _silent)
        inputs = torch.cat(self._read(corpus)[0]).cpu().unique(dim=0)
        order = torch.randperm(len(inputs), generator=torch.Generator().manual_seed(bench.seed))
        return {_INPUTS: inputs[order]}

    @torch.no_grad()
    def _read(self, sequences: Sequence[Sequence[int]]) -> tuple[list[Tensor], list[Tensor]]:
        """For each, the FFN's inputs [T, d], and the stream to which it would add."""
        inputs, streams, seen = {}, {}, list[Tensor]()

        def tap(ffn: FFN, x: Tensor) -> Tensor:
            seen[:] = [x.flatten(0, -2).float().to(self._decoder.device)]
            return torch.zeros_like(x)

        def read(pack: Pack) -> None:
            states = self._decoder.states(pack, writes={self._layer: tap})
            stream = next(islice(states, self._layer + 1, None)).float()
            for member, nodes in zip(pack.members, pack.nodes, strict=True):
                inputs[member], streams[member] = seen[0][nodes], stream[nodes]

        self._decoder.read_packs(sequences, read)
        order = range(len(sequences))
        return [inputs[i] for i in order], [streams[i] for i in order]
