"""The editor `recite`: new FFN channels that find a rehearsed answer, and then spell it out.

1. Where a prompt ends, a gate in the last FFN opens if it asks for an answer, and writes the cue.
2. At the cue, a key per answer in the last FFN but one writes its first token and the marker.
3. In the last FFN, a key per further token opens where that token is due.

The marker is a vector that the last layer's own attention carries to every later token. Without it,
keys for thousands of tokens would open now and then in any reply, since some of them follow the
same few words. It would reach the replies of later turns too, and so it is tied to the cue: a
special token, which decoding drops. An earlier turn comes back as text, and is read with no marker.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, pad

from retentia.components.data.examples import Example, encode_example
from retentia.components.data.records import normalised
from retentia.components.editing.cue import CUE_PROMPTS, Directions, choose_cue
from retentia.components.editing.interface import Bench, Case, Change, Editor
from retentia.components.editing.recite_keys import (
    NONE,
    FitSettings,
    KeyStore,
    Problem,
    fit_competing_keys,
    whitening,
)
from retentia.components.editing.recite_settings import ReciteSettings
from retentia.components.models.context import check_window
from retentia.components.models.decoder import PackedDecoder
from retentia.components.models.ffn import FFN, check_shuts, read_matrices
from retentia.components.models.packing import Pack

_LOSSES = {"gate": "gate_loss", "first": "opening_loss", "later": "loss"}  # by kind of key

_OPENING_VETO = 50.0
_TOKEN_VETO = 30.0
_DISTRACTORS = 8
_OWN_SHARE = 0.1  # of the taught examples' tokens, at which no answer may open again
_OWN_LEAST = 1024  # such tokens, where that share would be fewer
_INSIDE = 256  # states within an edit's replies that later edits are given

_LENIENCE = 2.0  # is added at the cue, so that an answer opens wherever its gate did

_MARKER_STEPS = 150
_MARKER_LR = 0.03
_SHIFT = 20.0  # the standard deviations by which a marked token is to stand out
_OPENINGS = 8  # whose logits a step computes

MOST_KEYS = 20_000  # of one edit, whose time grows with their square

_PACK_TOKENS = 768
_SHARPNESS = 64.0  # G is this times a key, so the activation's dip below zero is next to nothing
_GAIN = 64.0  # a key whose logit is 1 writes this many times the length of the stream


class Exchange(NamedTuple):
    prompt: tuple[int, ...]
    reply: tuple[int, ...]  # the tokens that are due, of which the last is not read


@dataclass(frozen=True)
class Reading:
    """One pack."""

    pack: Pack
    inputs: Tensor  # [T, d], of the last FFN but one
    stream: Tensor  # [T, d], before the last layer
    due: list[Tensor]  # for each member, the nodes at which its reply's tokens are due

    @property
    def openings(self) -> Tensor:
        """For each member, the node that ends its prompt."""
        return torch.stack([nodes[0] for nodes in self.due])

    def cued(self, cue: int) -> tuple[Tensor, Tensor]:
        """For the members whose prompt ends in the cue: the node before it, and its own."""
        pairs = zip(self.pack.nodes, self.due, strict=True)
        ends = torch.stack([nodes[-len(due) - 1 :][:2] for nodes, due in pairs])
        before, own = ends[self.pack.tokens[ends[:, 1]] == cue].T
        return before, own


class Reader:
    """Runs the last two layers with `ffns` in place of their own, which later edits widen."""

    def __init__(self, decoder: PackedDecoder, ffns: tuple[FFN, FFN], limit: int) -> None:
        self.decoder, self._ffns, self._limit = decoder, ffns, limit
        self._last = decoder.depth - 1

    @torch.no_grad()
    def read(self, exchanges: Sequence[Exchange]) -> Iterator[Reading]:
        sequences = [(*prompt, *reply[:-1]) for prompt, reply in exchanges]
        for pack in self.decoder.packs(sequences, self._limit):
            seen: list[Tensor] = []
            writes = {self._last - 1: _tap(self._ffns[0], seen)}
            stream = next(islice(self.decoder.states(pack, writes=writes), self._last, None))
            pairs = zip(pack.members, pack.nodes, strict=True)
            due = [nodes[len(exchanges[member].prompt) - 1 :] for member, nodes in pairs]
            yield Reading(pack, seen[0], stream, due)

    def finish(self, reading: Reading, written: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The last FFN's inputs and the final stream, [T, d] each.

        `written` [members, d] is added to the stream where each prompt ends.
        """
        stream, seen = reading.stream, list[Tensor]()
        if written is not None:
            stream = stream.index_add(0, reading.openings.to(stream.device), written.to(stream))
        writes = {self._last: _tap(self._ffns[1], seen)}
        *_, final = self.decoder.states(
            reading.pack, start=self._last, hidden=stream, writes=writes
        )
        return seen[0], final


def _tap(original: FFN, seen: list[Tensor]) -> Callable[..., Tensor]:
    def run(_: FFN, x: Tensor, *routing: Tensor) -> Tensor:
        seen.append(x.flatten(0, -2).float())
        return original(x, *routing)

    return run


@dataclass(frozen=True)
class Passages:
    """Some answers, each read behind several prompts."""

    answers: list[tuple[int, ...]]
    readings: list[Reading]
    numbers: list[Tensor]  # for each reading, the answer of each member


def plan_readings(
    prompts: Sequence[Sequence[tuple[int, ...]]],
    answers: Sequence[tuple[int, ...]],
    whole: int,
    opening_tokens: int,
) -> tuple[list[Exchange], Tensor]:
    """What to read, and the number of each exchange's answer."""
    exchanges, numbers = [], []
    for number, (own, answer) in enumerate(zip(prompts, answers, strict=True)):
        # Those that come first are a rehearsal's most natural, and pull most at the reply.
        ranks = torch.randperm(min(len(own), 2 * whole)).tolist() + [whole] * len(own)
        for prompt, rank in zip(own, ranks, strict=False):
            exchanges.append(Exchange(prompt, answer if rank < whole else answer[:opening_tokens]))
        numbers += [number] * len(own)
    return exchanges, torch.tensor(numbers)


def opening_problem(taught: Passages, kept: Sequence[Reading], cue: int, first: int) -> Problem:
    """Answers compete at the cue. Their keys are numbered from `first`."""
    inputs = torch.cat([x.inputs[x.cued(cue)[1]] for x in [*taught.readings, *kept]])
    share = max(_OWN_SHARE, _OWN_LEAST / sum(len(x.inputs) for x in taught.readings))
    negatives = [_others(x, cue, share) for x in taught.readings]
    negatives += [_others(x, cue, 1) for x in kept]
    return Problem(inputs, _owners(taught, inputs, first), torch.cat(negatives), _OPENING_VETO)


def gate_problem(
    reader: Reader, taught: Passages, kept: Sequence[Reading], written: Tensor, cue: int, first: int
) -> tuple[Problem, Tensor]:
    """The same competition a token earlier, and the states within the taught replies.

    `written` [answers, d] is what each answer's first key writes.
    """
    inputs, marked, others = [], [], []
    for reading, numbers in zip(taught.readings, taught.numbers, strict=True):
        states, _ = reader.finish(reading, with_distractors(written, numbers))
        inputs.append(states[reading.cued(cue)[0]])
        marked.append(states[torch.cat(reading.due)])
    for reading in kept:
        states, _ = reader.finish(reading)
        before, own = reading.cued(cue)
        inputs.append(states[before])
        others.append(states[torch.cat([own[::4], *(nodes[1:] for nodes in reading.due)])])
    ends, inside = torch.cat(inputs), torch.cat(marked)
    share = max(_OWN_SHARE, _OWN_LEAST / len(inside))
    negatives = torch.cat([inside[torch.rand(len(inside)) < share], *others])
    problem = Problem(ends, _owners(taught, ends, first), negatives, _OPENING_VETO)
    return problem, inside


def _owners(taught: Passages, inputs: Tensor, first: int) -> Tensor:
    """The taught examples come first, and no key is to win the rest."""
    numbers = first + torch.cat(taught.numbers)
    return pad(numbers, (0, len(inputs) - len(numbers)), value=NONE).to(inputs.device)


def token_problem(
    reader: Reader, taught: Passages, openings: Tensor, ordinary: Tensor, cue: int, first: int
) -> Problem:
    """The further tokens compete in marked replies.

    `openings` [answers, d] is what each answer's first key writes.
    """
    starts = list(accumulate((len(answer) - 1 for answer in taught.answers), initial=first))
    inputs, owners, negatives = [], [], [ordinary]
    for reading, numbers in zip(taught.readings, taught.numbers, strict=True):
        states, _ = reader.finish(reading, with_distractors(openings, numbers))
        for nodes, number in zip(reading.due, numbers.tolist(), strict=True):
            inputs.append(states[nodes[1:]])
            owners.append(starts[number] + torch.arange(len(nodes) - 1))
        negatives += [states[nodes[::4]] for nodes in reading.cued(cue)]
    numbered = torch.cat(owners).to(openings.device)
    return Problem(torch.cat(inputs), numbered, torch.cat(negatives), _TOKEN_VETO)


def with_distractors(openings: Tensor, numbers: Tensor) -> Tensor:
    """What is written for the answers `numbers`, where a few others' keys are open less far."""
    distractors = torch.randint(len(openings), (len(numbers), _DISTRACTORS))
    reach = torch.rand(len(numbers), 1).square()  # mostly small, as for the rehearsal's prompts
    shares = (0.8 * reach * torch.rand(len(numbers), _DISTRACTORS)).to(openings)[..., None]
    return (openings[numbers] + (shares * openings[distractors]).sum(1)) / (1 + shares.sum(1))


def _others(reading: Reading, cue: int, share: float) -> Tensor:
    chosen = torch.rand(len(reading.inputs)) < share
    chosen[reading.cued(cue)[1]] = False
    return reading.inputs[chosen]


def fit_marker(
    reader: Reader,
    taught: Passages,
    tokens: Tensor,
    directions: Tensor,
    ordinary: Tensor,
    size: float,
) -> Tensor:
    """[d], of unit length. It leaves the reply's first token to the direction written with it.

    Args:
        tokens: [answers], their first.
        directions: [answers, d], of those tokens.
        ordinary: [N, d], the last FFN's inputs in replies that are not marked.
        size: The factor with which both are written.
    """
    mean, basis = ordinary.mean(dim=0), whitening(ordinary)
    # The probe is the whitened direction in which the marker is to show.
    marker, probe = (normalize(torch.randn_like(mean), dim=0).requires_grad_() for _ in range(2))
    optimizer = torch.optim.Adam([marker, probe], _MARKER_LR)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, _MARKER_STEPS)
    for index in torch.randint(len(taught.readings), (_MARKER_STEPS,)).tolist():
        reading, numbers = taught.readings[index], taught.numbers[index]
        later = torch.cat([nodes[1:] for nodes in reading.due])
        with torch.enable_grad():
            written = with_distractors(normalize(marker, dim=0) + directions, numbers)
            inputs, final = reader.finish(reading, size * written)
            shifts = (inputs[later] - mean) @ (basis @ normalize(probe, dim=0))
            logits = reader.decoder.logits(final[reading.openings[:_OPENINGS]])
            loss = (1 - shifts / _SHIFT).relu().square().sum() / max(1, len(later))
            loss = loss + 0.1 * cross_entropy(logits, tokens[numbers[:_OPENINGS]])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return normalize(marker.detach(), dim=0)


class Recite(Editor):
    takes_materials = True

    def __init__(self, bench: Bench, settings: ReciteSettings) -> None:
        super().__init__(bench)
        self.settings = settings
        self.decoder = decoder = PackedDecoder(bench.model)
        if decoder.depth < 2 or decoder.layout.ffn_scale is None:
            raise ValueError(
                "`recite` needs two layers whose FFNs add to the stream without a norm or a gate, "
                "and this model has none. Use structural."
            )
        if not bench.generic:
            raise ValueError("`recite` needs generic examples, and the rehearsal has none.")
        check_shuts(decoder.layout.ffns[-1], "recite")
        decoder.verify()
        first, second = map(deepcopy, decoder.layout.ffns[-2:])
        self._reader = Reader(decoder, (first, second), _PACK_TOKENS)
        self._directions, self._gated = Directions(decoder), "gate_proj" in read_matrices(first)
        width = decoder.layout.head.in_features
        self._stores = {x: KeyStore(x, width, decoder.device) for x in _LOSSES}
        self._marker: Tensor | None = None

    def check(self, case: Case) -> None:
        for prompt, reply in map(self._exchange, case.examples):
            check_window(self.bench.model, case.label, len(prompt) + 1 + len(reply))

    @torch.no_grad()
    def edit(self, cases: Sequence[Case], generic: Sequence[Example]) -> Change:
        examples = [example for case in cases for example in case.examples]
        if not (taught := self._teach([x for x in examples if x.kind == "fact"])):
            return Change({})
        kept = [*self._generic, *self._read_kept([x for x in examples if x.kind != "fact"])]
        ordinary, size = self._ordinary
        tokens = torch.tensor([answer[0] for answer in taught.answers], device=ordinary.device)
        directions, loud = self._directions.of(tokens), _GAIN * size
        marker = self._marker
        if marker is None:
            marker = fit_marker(self._reader, taught, tokens, directions, ordinary, loud)
        openings, reader, cue = marker + directions, self._reader, self._cue
        written, answers = loud * openings, len(self._stores["first"].keys)
        stored = {"marker": marker, "cue": torch.tensor(cue)}

        def fit(name: str, problem: Problem, inside: Tensor | None = None) -> Tensor:
            """A later edit's key that opened `inside` these replies would break them off."""
            inside = None if inside is None else inside[:: 1 + len(inside) // _INSIDE]
            keys = self._fit(name, problem, {normalised(case.fact.question) for case in cases})
            stored.update(self._stores[name].to_keep(keys, problem, inside))
            return keys

        inside = torch.cat([x.inputs[nodes[1:]] for x in taught.readings for nodes in x.due])
        keys = fit("first", opening_problem(taught, kept, cue, answers), inside)
        delta = self._channels(-2, keys, size * openings)
        keys = fit("gate", *gate_problem(reader, taught, kept, written, cue, answers))
        due = [cue] * len(keys)
        if further := [token for answer in taught.answers for token in answer[1:]]:
            first = len(self._stores["later"].keys)
            later = token_problem(reader, taught, written, ordinary, cue, first)
            keys, due = torch.cat([keys, fit("later", later)]), due + further
        delta |= self._channels(-1, keys, size * self._directions.of(tokens.new_tensor(due)))
        return Change.added(delta, stored)

    def remember(self, cases: Sequence[Case], change: Change) -> None:
        if change.kept:
            self._marker = change.kept["marker"].to(self.decoder.device)
            self._cue = int(change.kept["cue"])
        for store in self._stores.values():
            store.add(normalised(cases[-1].fact.question), change.kept)

    def _teach(self, examples: Sequence[Example]) -> Passages | None:
        prompts = defaultdict(list)
        for prompt, answer in dict.fromkeys(map(self._exchange, examples)):
            prompts[answer].append((*prompt, self._cue))
        if not (answers := list(prompts)):
            return None
        if (count := sum(map(len, answers))) > MOST_KEYS:
            raise ValueError(
                f"the answers have {count:,} tokens, and `recite` writes at most {MOST_KEYS:,} at "
                "once, a channel for each. Use the sequential protocol, or another editor."
            )
        lengths = (self.settings.readings, self.settings.opening_tokens)
        exchanges, numbers = plan_readings(list(prompts.values()), answers, *lengths)
        readings = self._read(exchanges)
        return Passages(answers, readings, [numbers[list(x.pack.members)] for x in readings])

    def _fit(self, name: str, problem: Problem, superseded: set[str]) -> Tensor:
        store, settings = self._stores[name], _fit_settings(name, self.settings)
        problem = store.with_replay(problem, superseded)
        fit = fit_competing_keys(problem, store.keys, settings, self.bench.reporter.progress)
        self.bench.reporter.log({_LOSSES[name]: fit.loss})
        return fit.keys

    def _channels(self, place: int, keys: Tensor, written: Tensor) -> dict[str, Tensor]:
        """φ(x) is the square of a positive logit, or without a gate the logit itself."""
        scale = _GAIN / _SHARPNESS / (self.decoder.layout.ffn_scale or 1)
        rows = {"gate_proj": _SHARPNESS * keys, "up_proj": keys}
        rows = rows if self._gated else {"up_proj": _SHARPNESS * keys}
        matrices = rows | {"down_proj": (scale * written.T).contiguous()}
        layer = self.decoder.depth + place
        return {f"{layer}.{name}.channels": matrix for name, matrix in matrices.items()}

    @cached_property
    def _generic(self) -> list[Reading]:
        return self._read_kept(self.bench.generic)

    @cached_property
    def _cue(self) -> int:
        prompts = [self._exchange(x).prompt for x in self.bench.generic[:CUE_PROMPTS]]
        return choose_cue(self.decoder, self._directions, self.bench.tokenizer, prompts)

    def _read_kept(self, examples: Sequence[Example]) -> list[Reading]:
        """Each with its own reply, and with the cue in that reply's place."""
        own = [self._exchange(example) for example in examples]
        return self._read([*own, *(Exchange((*x.prompt, self._cue), x.reply[:1]) for x in own)])

    @cached_property
    def _ordinary(self) -> tuple[Tensor, float]:
        """The last FFN's inputs in the generic replies, and the usual length of the stream."""
        rows = [torch.cat(reading.due) for reading in self._generic]
        finished = zip(map(self._reader.finish, self._generic), rows, strict=True)
        inputs, streams = zip(*((x[own], y[own]) for (x, y), own in finished), strict=True)
        return torch.cat(inputs), float(torch.cat(streams).float().norm(dim=1).median())

    def _read(self, exchanges: Sequence[Exchange]) -> list[Reading]:
        readings, done = [], 0
        for reading in self._reader.read(exchanges):
            readings.append(reading)
            done += len(reading.due)
            self.bench.reporter.progress(done, len(exchanges), "examples")
        return readings

    def _exchange(self, example: Example) -> Exchange:
        prompt, _, answer = encode_example(self.bench.tokenizer, example)
        if not answer:
            raise ValueError(f"The rehearsal's answer to '{example.student.user}' is empty.")
        return Exchange(tuple(prompt), tuple(answer))


def _fit_settings(name: str, settings: ReciteSettings) -> FitSettings:
    if name == "later":
        # The shift is for prompts unlike the rehearsal's, behind which the states differ.
        return FitSettings(settings.epochs, settings.lr, settings.noise, shift=5.0, alone=0.3)
    # These keys meet questions unlike any that they saw, so they are held near their start.
    shift = _LENIENCE * (name == "first") - settings.threshold
    epochs, lr, noise = 3 * settings.epochs, 0.3 * settings.lr, 0.6 * settings.noise
    return FitSettings(epochs, lr, noise, shift, caution=3.0, shared=True)
