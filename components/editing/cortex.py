"""Cortex (arXiv 2610.20399) as an editor: `structural`, `synaptic` and the control `lora-kl`.

An edit distils its records' rehearsal into a new write, while it keeps the original's replies to
generic questions and the previous model's to earlier queries. Earlier writes are in `bench.model`,
and so are frozen and run in the FFN's own products. The parts are in `components/cortex`.
"""

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch

from retentia.components.cortex.aiming import answer_length, least_width
from retentia.components.cortex.distillation import distil
from retentia.components.cortex.replay import Replay
from retentia.components.cortex.settings import CortexSettings
from retentia.components.cortex.targets import Batches, Lesson, Target, align, cached_targets
from retentia.components.data.examples import Example
from retentia.components.editing.interface import Bench, Case, Change, Editor
from retentia.components.models.chat import end_of_turn
from retentia.components.models.context import check_window
from retentia.components.models.decoder import PackedDecoder
from retentia.components.models.ffn import count_experts


def _unaimed(settings: CortexSettings) -> CortexSettings:
    """Without the aim and the guard, which count on one answer that all of the examples share.

    A Synaptic write then has no penalty either, so only the kept examples of a step hold it.
    """
    if settings.aims and settings.write == "synaptic":
        least = settings.fact_batch // 2
        nearby, generic = (
            x and max(x, least) for x in (settings.nearby_batch, settings.generic_batch)
        )
        settings = replace(settings, nearby_batch=nearby, generic_batch=generic)
    return replace(settings, guard=False, init="linear" if settings.aims else settings.init)


def _is_one_fact(cases: Sequence[Case]) -> bool:
    return len(cases) == 1 and cases[0].fact.kind == "fact"


class Cortex(Editor):
    takes_materials = True
    data_parallel = True

    def __init__(self, bench: Bench, settings: CortexSettings) -> None:
        super().__init__(bench)
        self.settings = replace(settings, seed=bench.seed)
        self.decoder = PackedDecoder(bench.model)
        self.layers = settings.written_layers(self.decoder.depth)
        self.decoder.verify()
        self._end = end_of_turn(bench.tokenizer) if settings.certain_end else None
        self.replay = Replay(self.settings, self.decoder, bench.tokenizer)
        self.originals = self.original_targets()

    def original_targets(self) -> dict[Example, Target]:
        """Those of `bench.generic`, which are computed once, before any edit."""
        generic = self.bench.generic if self.settings.generic_batch else ()
        lessons = {example: self.lesson(example) for example in generic}
        targets = cached_targets(self.bench.cache, self.decoder, [*lessons.values()], self.settings)
        return {example: targets[lesson] for example, lesson in lessons.items()}

    def check(self, case: Case) -> None:
        for example in case.examples:
            self.lesson(example)

    def edit(self, cases: Sequence[Case], generic: Sequence[Example]) -> Change:
        """`Change.kept` holds the exposure of a mixture's experts, and replay's new answers."""
        own = self.own_lessons(cases)
        if not any(lesson.kind == "fact" for lesson in own):
            return Change({})
        generic = self.generic_for(cases[0], generic)
        originals = [self.originals[example] for example in generic if example in self.originals]
        replayed = self.replay.targets([case.fact for case in cases])
        known = {target.lesson: target for target in originals + replayed}
        others = [self.lesson(example) for example in generic if example not in self.originals]
        settings, reporter, cache = self.settings_for(cases), self.bench.reporter, self.bench.cache
        dense = any(not count_experts(self.decoder.layout.ffns[x]) for x in self.layers)
        if not _is_one_fact(cases) or (settings.write == "synaptic" and not dense):
            settings = _unaimed(settings)
        elif settings.aims:
            least = least_width(answer_length(own), len(self.layers))
            settings = replace(settings, width=max(settings.width, least))
        # The steps may be too few for all. Every seed gets the same ones, and so shares targets.
        drawn = Batches(own, replace(settings, seed=0)).drawn()
        if settings.guard:  # which covers those that no step draws too
            drawn |= dict.fromkeys(lesson for lesson in own if lesson.kind != "fact")
        lessons = [*(lesson for lesson in own if lesson in drawn), *others, *known]
        progress = partial(reporter.progress, unit="targets")
        known |= cached_targets(cache, self.decoder, [*drawn], settings, progress)
        lessons = self.for_steps(lessons, known)
        delta, exposure = distil(self.decoder, lessons, settings, reporter, known, None, cache)
        return Change.added(delta, exposure | self.replay.renewed)

    def for_steps(self, lessons: list[Lesson], known: dict[Lesson, Target]) -> list[Lesson]:
        """What the steps draw from. It may add to `known`, all of which is in the background."""
        return lessons

    def own_lessons(self, cases: Sequence[Case]) -> list[Lesson]:
        certain = _is_one_fact(cases) and self.settings.certain_answer
        return [
            self.lesson(replace(x, given=True) if certain and x.kind == "fact" else x)
            for case in cases
            for x in case.examples
        ]

    def remember(self, cases: Sequence[Case], change: Change) -> None:
        self.replay.renew(change.kept)
        for case in cases:
            self.replay.add(case.fact, case.examples)

    def generic_for(self, case: Case, allowed: Sequence[Example]) -> Sequence[Example]:
        """Those whose turn it is, by the record's position."""
        count, bank = self.settings.generic_per_edit, self.bench.generic
        if not (count and bank):
            return allowed
        order = random.Random(self.settings.seed).sample(bank, len(bank))
        start, usable = case.record * count % len(bank), set(allowed)
        return [example for example in order[start:] + order[:start] if example in usable][:count]

    def settings_for(self, cases: Sequence[Case]) -> CortexSettings:
        """With this edit's own seed."""
        seed = int(torch.randint(2**31, ())) if self.settings.reseed else self.settings.seed
        return replace(self.settings, seed=seed)

    def lesson(self, example: Example) -> Lesson:
        """It must fit the window. A reply that is only to be kept ends after `kept_tokens`."""
        question = self.settings.loss_on == "question_and_answer"
        most = None if example.kind == "fact" else self.settings.kept_tokens
        end = self._end if example.kind == "fact" else None
        lesson = align(
            self.bench.tokenizer, example, question=question, answer_tokens=most, end=end
        )
        owner = "A generic example" if example.record is None else f"Record {example.record + 1}"
        check_window(self.bench.model, owner, max(len(lesson.student), len(lesson.teacher)))
        return lesson
