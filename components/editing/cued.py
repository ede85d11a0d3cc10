"""Distillation into a write that acts only behind the cue, so that each reply is decided once.

1. Where a prompt ends, a gate in the last FFN opens if it asks for what was taught, and writes the
   cue.
2. At the cue, the FFN below the write adds the marker, and the last one chooses the first token.
3. The write's channels read the marker, and are shut without it.

Any other reply stays the original's. A write that decides at each token goes wrong now and then in
every long one.
"""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Self, cast

import torch
from torch import Tensor

from retentia.components.cortex.distillation import by_layer, create_writes, distil
from retentia.components.cortex.targets import Lesson, Target, cached_targets
from retentia.components.cortex.writes.shut import ShutWrite
from retentia.components.editing.cue import (
    CUE_PROMPTS,
    Directions,
    choose_cue,
    spare_tokens,
    writes_already,
)
from retentia.components.editing.cue_gate import PromptEnds, fit_gate
from retentia.components.editing.interface import Bench
from retentia.components.editing.keys import joined
from retentia.components.editing.marker import (
    entry_of,
    fit_marker,
    reply_inputs,
    with_cue,
    with_marker,
)
from retentia.components.editing.opening import fit_opening
from retentia.components.editing.study_settings import StudySettings
from retentia.components.models.context import window_size
from retentia.components.models.decoder import PackedDecoder
from retentia.components.models.delta import Delta
from retentia.components.models.ffn import count_experts, shuts
from retentia.components.models.packing import shared_length
from retentia.components.models.tapping import ffn_inputs
from retentia.components.training.team import gather

_MARKED = 100  # lessons of each kind that the marker is trained on
_READ = 500  # of each kind, whose tokens stand for ordinary text, or for the taught replies
# Texts of random tokens stand for the rare words that a rehearsal lacks.
_RANDOM_TEXTS, _RANDOM_TOKENS = 96, 64
_ELSEWHERE = 16_000  # tokens of each kind, at which the gate learns that no prompt ends


@dataclass(frozen=True)
class Cue:
    token: int
    written: Tensor  # [d]: makes it the likeliest, and is as long as the last stream

    @classmethod
    @torch.no_grad()
    def find(
        cls, bench: Bench, decoder: PackedDecoder, layers: range, kept: Sequence[Lesson]
    ) -> Self | None:
        """None where the model cannot take one."""
        layout, below = decoder.layout, layers.start - 1
        if below < 0 or layout.ffn_scale is None or not layout.attends(layers.start):
            return None
        if any(count_experts(x) or not shuts(x) for x in layout.ffns[below:]):
            return None
        directions = Directions(decoder)
        spare = spare_tokens(decoder, directions, bench.tokenizer)
        if not spare or writes_already(decoder, directions, spare):
            return None
        prompts = [x.student[: x.answer_positions.start + 1] for x in kept[:CUE_PROMPTS]]
        token = choose_cue(decoder, directions, bench.tokenizer, prompts)
        pack = decoder.packs(prompts, 1024)[0]
        *_, last = decoder.states(pack)
        size = last[[int(x[-1]) for x in pack.nodes]].float().norm(dim=1).median()
        return cls(token, size * directions.of(torch.tensor([token], device=decoder.device))[0])


def distil_behind(
    cue: Cue,
    bench: Bench,
    decoder: PackedDecoder,
    taught: Sequence[Lesson],
    kept: Sequence[Lesson],
    settings: StudySettings,
) -> Delta | None:
    """The marker's channels, the write, the gate and the opening. None if no marker carries."""
    layers, reporter = settings.written_layers(decoder.depth), bench.reporter
    upper, draws = range(layers.start, decoder.depth), random.Random(0)

    def targets_of(lessons: Sequence[Lesson]) -> list[Target]:
        cued = [replace(with_cue(x, cue.token), kind="fact") for x in lessons]
        progress = partial(reporter.progress, unit="targets")
        found = cached_targets(bench.cache, decoder, [*dict.fromkeys(cued)], settings, progress)
        return [found[x] for x in cued]

    plain = [*_longer(taught, _READ // 2), *_longer(kept, _READ)]
    usual = _read_usual(decoder, layers.start - 1, plain, cue.token)
    marked = [*_longer(taught, _MARKED), *_longer(kept, _MARKED)]
    sample = targets_of(draws.sample(marked, len(marked)))
    marker = fit_marker(decoder, layers, sample, usual.inputs[:, : 1 + len(layers)])
    if not (marker := gather(marker)[0]):  # on GPUs, the workers' own would differ a little
        return None

    targets = targets_of(taught)
    own = _prompt_ends(decoder, upper, taught, [*map(entry_of, targets)])
    others = _prompt_ends(decoder, upper[-1:], kept, None)
    # Where the gate errs, the write is to give the original's reply.
    targets += targets_of(others.nearest_to(own, round(settings.near * len(taught))))
    for place, target in enumerate(targets):
        targets[place] = with_marker(target, marker.vector)
    sample = [with_marker(x, marker.vector) for x in sample]
    sample += draws.sample(targets, min(len(targets), _READ))

    writes = create_writes(decoder.layout, settings)
    inputs = torch.cat(reply_inputs(decoder, layers, sample))
    for place, write in enumerate(cast(Iterable[ShutWrite], writes.values())):
        if settings.whiten:
            write.whiten(inputs[:, place])
        write.ignore(usual.start[1 + place])  # which could outweigh the veto
        write.share(marker.vetoes[place])
    known = {x.lesson: x for x in targets}
    delta, _ = distil(decoder, [x.lesson for x in targets], settings, reporter, known, writes)

    trained = by_layer(writes.to(decoder.device))
    replies = [x[:, -1] for x in reply_inputs(decoder, upper, sample, trained)]
    elsewhere = torch.cat([*(x[1:] for x in replies), usual.inputs[:, -1]])
    opening = fit_opening(decoder, targets, trained, elsewhere, reporter)
    kinds = torch.cat(replies), usual.inputs[~usual.may_end, -1]
    elsewhere = torch.cat([x[torch.randperm(len(x))[:_ELSEWHERE]] for x in kinds])
    gate = fit_gate(decoder, own, others, elsewhere, cue.written, settings.threshold, reporter)
    return joined([marker.delta, delta, gate, opening])


def _longer(lessons: Sequence[Lesson], count: int) -> list[Lesson]:
    """Some at random, of those with the longer replies."""
    drawn = random.Random(0).sample(lessons, min(len(lessons), 2 * count))
    return sorted(drawn, key=lambda x: -len(x.student_positions))[:count]


class _Usual(NamedTuple):
    """FFNs' inputs on text without the cue."""

    inputs: Tensor  # [N, layers, d]
    start: Tensor  # [layers, d], at a text's first token, whose state lies far from all others
    may_end: Tensor  # [N]: whether a prompt may end there


def _read_usual(decoder: PackedDecoder, first: int, lessons: Sequence[Lesson], cue: int) -> _Usual:
    """From the layer `first` on. What the lessons share, such as a system prompt, counts once."""
    shape = _RANDOM_TEXTS, min(_RANDOM_TOKENS, window_size(decoder.model) or _RANDOM_TOKENS)
    draws = torch.Generator().manual_seed(0)
    ranks = torch.rand(shape, generator=draws).square()  # a vocabulary has its common words first
    drawn = (ranks * decoder.layout.head.out_features).long().tolist()
    texts = [tuple(x for x in text if x != cue) for text in drawn]
    sequences = sorted([*(x.student for x in lessons), *texts])
    spans = [range(shared_length(x, y), len(y)) for x, y in pairwise([(), *sequences])]
    # But every text has a first token.
    starts = [x[:1] for x in sequences]
    sequences, spans = sequences + starts, spans + [range(1)] * len(starts)
    inputs = torch.cat(ffn_inputs(decoder, sequences, spans, range(first, decoder.depth)))
    endings = {x.student[: x.answer_positions.start + 1][-2:] for x in lessons}
    pairs = zip(sequences, spans, strict=True)
    may_end = torch.tensor([x[: at + 1][-2:] in endings for x, span in pairs for at in span])
    return _Usual(inputs, inputs[-len(starts) :].mean(dim=0), may_end)


def _prompt_ends(
    decoder: PackedDecoder, layers: range, lessons: Sequence[Lesson], entries: list[Tensor] | None
) -> PromptEnds:
    ends = [x.answer_positions[:1] for x in lessons]
    read = ffn_inputs(decoder, [x.student for x in lessons], ends, layers, entries)
    return PromptEnds(lessons, torch.cat(read)[:, -1])
