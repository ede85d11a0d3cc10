"""The editor `recite`: Structural channels that find a rehearsed answer, and then spell it out.

In the last FFN but one, a key per answer opens where a prompt asks for it, and writes its first
token and the marker. In the last FFN, a key per further token opens where that token is due.
"""

from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property

import torch
from torch import Tensor

from retentia.components.cortex.decoder import PackedDecoder
from retentia.components.data.examples import Example, encode_example
from retentia.components.data.records import normalised
from retentia.components.editing.interface import Bench, Case, Change, Editor
from retentia.components.editing.recital.competition import Contest, Rules, fit_competing_keys
from retentia.components.editing.recital.contests import (
    Taught,
    inside_replies,
    opening_contest,
    plan_readings,
    token_contest,
)
from retentia.components.editing.recital.directions import Directions
from retentia.components.editing.recital.marker import fit_marker
from retentia.components.editing.recital.readings import Exchange, Reader, Reading
from retentia.components.editing.recital.recite_settings import ReciteSettings
from retentia.components.editing.recital.shelf import Shelf
from retentia.components.models.ffn import read_matrices
from retentia.components.models.window import check_window

MOST_KEYS = 20_000  # of one edit, whose time grows with their square

_PACK_TOKENS = 768
_SHARPNESS = 64.0  # G is this times a key, so the activation's dip below zero is next to nothing
_GAIN = 64.0  # a key whose logit is 1 writes this many times the length of the stream


class Recite(Editor):
    takes_materials = True

    def __init__(self, bench: Bench, settings: ReciteSettings) -> None:
        super().__init__(bench)
        self.settings = settings
        self.decoder = decoder = PackedDecoder(bench.model)
        if decoder.depth < 2 or decoder.layout.ffn_scale is None:
            raise ValueError(
                "`recite` needs two layers whose FFNs add to the stream without a norm or a gate, "
                "and this model has none. Use structural with `keys: trained`."
            )
        if not bench.generic:
            raise ValueError("`recite` needs generic examples, and the rehearsal has none.")
        decoder.verify()
        first, second = map(deepcopy, decoder.layout.ffns[-2:])
        self._reader = Reader(decoder, (first, second), _PACK_TOKENS)
        self._directions, self._gated = Directions(decoder), "gate_proj" in read_matrices(first)
        width = decoder.layout.head.in_features
        self._openings, self._tokens = (Shelf(x, width, decoder.device) for x in ("first", "later"))
        self._marker: Tensor | None = None

    def check(self, case: Case) -> None:
        for prompt, reply in map(self._exchange, case.examples):
            check_window(self.bench.model, case.label, len(prompt) + len(reply))

    @torch.no_grad()
    def edit(self, cases: Sequence[Case], generic: Sequence[Example]) -> Change:
        examples = [example for case in cases for example in case.examples]
        if not (taught := self._teach([x for x in examples if x.kind == "fact"])):
            return Change({})
        nearby = self._read([self._exchange(x) for x in examples if x.kind != "fact"])
        ordinary, size = self._ordinary
        tokens = torch.tensor([answer[0] for answer in taught.answers], device=ordinary.device)
        directions, loud = self._directions.of(tokens), _GAIN * size
        marker = self._marker
        if marker is None:
            marker = fit_marker(self._reader, taught, tokens, directions, ordinary, loud)
        openings = marker + directions

        superseded = {normalised(case.fact.question) for case in cases}
        first = opening_contest(taught, [*self._generic, *nearby], len(self._openings.keys))
        keys = self._fit(self._openings, first, superseded)
        delta = self._channels(-2, keys, size * openings)
        kept = {"marker": marker} | self._openings.to_keep(keys, first, inside_replies(taught))
        if further := [token for answer in taught.answers for token in answer[1:]]:
            later = token_contest(
                self._reader, taught, loud * openings, ordinary, len(self._tokens.keys)
            )
            keys = self._fit(self._tokens, later, superseded)
            delta |= self._channels(
                -1, keys, size * self._directions.of(tokens.new_tensor(further))
            )
            kept |= self._tokens.to_keep(keys, later)
        return Change(delta, sum(tensor.numel() for tensor in delta.values()), kept)

    def remember(self, cases: Sequence[Case], change: Change) -> None:
        if change.kept:
            self._marker = change.kept["marker"].to(self.decoder.device)
        for shelf in (self._openings, self._tokens):
            shelf.add(normalised(cases[-1].fact.question), change.kept)

    def _teach(self, examples: Sequence[Example]) -> Taught | None:
        prompts = defaultdict(list)
        for prompt, answer in dict.fromkeys(map(self._exchange, examples)):
            prompts[answer].append(prompt)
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
        return Taught(answers, readings, [numbers[list(x.pack.members)] for x in readings])

    def _fit(self, shelf: Shelf, contest: Contest, superseded: set[str]) -> Tensor:
        opens = shelf is self._openings
        rules = (_opening_rules if opens else _token_rules)(self.settings)
        contest = shelf.with_replay(contest, superseded)
        fit = fit_competing_keys(contest, shelf.keys, rules, self.bench.reporter.progress)
        self.bench.reporter.log({"opening_loss" if opens else "loss": fit.loss})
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
        return self._read([self._exchange(example) for example in self.bench.generic])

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


def _opening_rules(settings: ReciteSettings) -> Rules:
    """These keys meet questions unlike any that they saw, so they are held near their start."""
    epochs, lr, shift = 3 * settings.epochs, 0.3 * settings.lr, -settings.threshold
    return Rules(epochs, lr, 0.6 * settings.noise, shift, caution=3.0, shared=True)


def _token_rules(settings: ReciteSettings) -> Rules:
    """The shift is for prompts unlike the rehearsal's, behind which the states differ."""
    return Rules(settings.epochs, settings.lr, settings.noise, shift=5.0, alone=0.3)
