"""One edit of Cortex: distil the rehearsal into a new write, while replaying earlier queries."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch

from retentia.components.cortex.consolidation import check_lengths, drawn, train_writes
from retentia.components.cortex.distillation import Distillation
from retentia.components.cortex.settings import ConsolidationSettings
from retentia.components.cortex.targets import Batches, Lesson, Target, align, compute_targets
from retentia.components.data.examples import Example
from retentia.components.editing.cortex.recipe import Recipe
from retentia.components.editing.cortex.replay import Replay
from retentia.components.editing.interface import Bench, Case, Change, Editor
from retentia.components.models.decoder import PackedDecoder
from retentia.components.models.delta import Delta


class CortexEditor(Editor):
    """Earlier writes are in `bench.model`, and so are frozen and run in the FFN's own products."""

    takes_materials = True

    def __init__(self, bench: Bench, recipe: Recipe, write: type) -> None:
        super().__init__(bench)
        self.recipe = recipe
        self.settings = recipe.consolidation(f"{write.__module__}:{write.__name__}", bench.seed)
        self.decoder = PackedDecoder(bench.model)
        self.layers = self.settings.written_layers(self.decoder.depth)
        self.decoder.verify()
        self.replay = Replay(recipe, self.settings, self.decoder, bench.tokenizer)
        self.originals = self.original_targets()

    def original_targets(self) -> dict[Example, Target]:
        """Those of the generic examples, which are computed once, before any edit."""
        generic = self.bench.generic if self.recipe.generic_batch else ()
        lessons = {example: self.short_lesson(example) for example in generic}
        check_lengths(self.bench.model, list(lessons.values()))
        targets = compute_targets(self.decoder, list(lessons.values()), self.settings)
        return {example: targets[lesson] for example, lesson in lessons.items()}

    def check(self, case: Case) -> None:
        check_lengths(self.bench.model, [self.lesson(example) for example in case.examples])

    def edit(self, cases: Sequence[Case], generic: Sequence[Example]) -> Change:
        own = [self.short_lesson(example) for case in cases for example in case.examples]
        if not any(lesson.kind == "fact" for lesson in own):
            return Change({})
        kept = [self.originals[example] for example in generic if example in self.originals]
        targets = {target.lesson: target for target in kept + self.replay.targets(cases)}
        settings = self.settings_for(cases)
        batches = Batches([*own, *targets], settings, self.recipe.replay_batch)
        new = [lesson for lesson in drawn(batches) if lesson not in targets]
        targets |= compute_targets(self.decoder, new, settings)
        module = Distillation(self.decoder, settings, len(batches))
        module.calibrate(targets.values())
        return counted(train_writes(module, batches, targets, self.bench.reporter))

    def remember(self, cases: Sequence[Case], change: Change) -> None:
        for case in cases:
            self.replay.add(case)

    def settings_for(self, cases: Sequence[Case]) -> ConsolidationSettings:
        """With a seed of this edit's own, and steps enough for its records."""
        steps = math.ceil(self.recipe.steps * max(1, len(cases) / self.recipe.fact_batch))
        return replace(self.settings, steps=steps, seed=int(torch.randint(2**31, ())))

    def lesson(self, example: Example) -> Lesson:
        question = self.settings.loss_on == "question_and_answer"
        return align(self.bench.tokenizer, example, question=question)

    def short_lesson(self, example: Example) -> Lesson:
        """A reply that is only to be kept ends after `kept_tokens`."""
        question = self.settings.loss_on == "question_and_answer"
        most = None if example.kind == "fact" else self.recipe.kept_tokens
        return align(self.bench.tokenizer, example, question=question, answer_tokens=most)


def counted(delta: Delta) -> Change:
    return Change(delta, sum(tensor.numel() for tensor in delta.values()))
