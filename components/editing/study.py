"""The editor `study`: Cortex on a rehearsal that has many questions for each of many answers."""

import math
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import cast

import torch

from retentia.components.cortex.targets import Lesson, Target
from retentia.components.data.examples import Example
from retentia.components.editing.cortex import Cortex
from retentia.components.editing.cued import Cue, distil_behind
from retentia.components.editing.interface import Case, Change
from retentia.components.editing.study_settings import StudySettings
from retentia.components.models.context import check_window
from retentia.components.models.delta import Delta
from retentia.components.models.memory import free_bytes
from retentia.components.models.packing import shared_length

Tokens = tuple[int, ...]


class Study(Cortex):
    settings: StudySettings

    def edit(self, cases: Sequence[Case], generic: Sequence[Example]) -> Change:
        delta = self._behind_a_cue(cases, generic)
        self.bench.reporter.log({"cued": delta is not None})
        if delta is not None:
            return Change.added(delta)
        self.originals = self.originals or super().original_targets()
        return super().edit(cases, generic)

    def check(self, case: Case) -> None:
        for lesson in map(self.lesson, case.examples):
            check_window(self.bench.model, case.label, len(lesson.student) + self._may_cue)

    @property
    def _may_cue(self) -> bool:
        """In a sequence, an earlier edit's gate would open for a later one's questions too."""
        settings = self.settings
        matches_states = settings.alpha or settings.fit != "gradient"  # the teacher's lack a marker
        is_plain = not (settings.attention or matches_states) and settings.loss_on == "answer"
        return settings.cue and is_plain and not self.bench.sequential

    def _behind_a_cue(self, cases: Sequence[Case], generic: Sequence[Example]) -> Delta | None:
        if not self._may_cue:
            return None
        bench, settings = self.bench, self.settings_for(cases)
        own = self.own_lessons(cases)
        taught = [x for x in own if x.kind == "fact"]
        kept = [*map(self.lesson, generic), *(x for x in own if x.kind != "fact")]
        cue = Cue.find(bench, self.decoder, self.layers, kept) if taught and kept else None
        return distil_behind(cue, bench, self.decoder, taught, kept, settings) if cue else None

    def original_targets(self) -> dict[Example, Target]:
        """A cued edit needs none, so they wait until one goes without."""
        return super().original_targets() if self.bench.sequential else {}

    def own_lessons(self, cases: Sequence[Case]) -> list[Lesson]:
        lessons, settings = super().own_lessons(cases), self.settings
        if settings.readings:
            lessons = mostly_openings(lessons, settings.readings, settings.opening_tokens)
        self._check_memory(lessons)
        return lessons

    def for_steps(self, lessons: list[Lesson], known: dict[Lesson, Target]) -> list[Lesson]:
        draws, stepped = random.Random(0), []
        for lesson in lessons:
            is_cut = lesson.kind == "generic" and lesson in known
            if is_cut and draws.random() >= self.settings.kept_whole:
                target = first_token(known[lesson])
                known[lesson := target.lesson] = target
            stepped.append(lesson)
        return stepped

    def settings_for(self, cases: Sequence[Case]) -> StudySettings:
        settings, examples = super().settings_for(cases), sum(len(x.examples) for x in cases)
        return paced(cast(StudySettings, settings), examples / self.settings.paced_for)

    def _check_memory(self, lessons: Sequence[Lesson]) -> None:
        head = self.decoder.layout.head.weight
        needed = sum(len(x.student) for x in lessons) * head.shape[1] * head.element_size()
        if self.layers.start and needed > (free := free_bytes(torch.device("cpu"))):
            raise ValueError(
                f"The states of {len(lessons):,} examples take {needed / 2**30:.1f} GiB, and "
                f"{free / 2**30:.1f} GiB are free. Teach less at once, or lower the rehearsal's "
                "`keywords`."
            )


def paced(settings: StudySettings, size: float) -> StudySettings:
    """For a rehearsal of `size` times the usual, over whose steps the noise would add up.

    Its gate has more to open for, and at the same threshold would open for more else too.
    """
    growth = max(1.0, size) ** 0.5
    batch = round(settings.epoch_batch * growth)
    threshold = settings.threshold + 3 * math.log(growth)
    return replace(settings, epoch_batch=batch, lr=settings.lr / growth**0.5, threshold=threshold)


def mostly_openings(lessons: Sequence[Lesson], readings: int, tokens: int) -> list[Lesson]:
    """Of each given answer's lessons, all but `readings` end `tokens` after it stands alone."""
    places = defaultdict(list)
    for place, lesson in enumerate(lessons):
        if lesson.kind == "fact" and len(lesson.given) == len(lesson.answer_positions):
            places[lesson.given].append(place)
    shared, cut = _shared(places), list(lessons)
    for answer, own in places.items():
        for place in random.Random(str(answer)).sample(own, len(own))[readings:]:
            cut[place] = _without_last(lessons[place], len(answer) - shared[answer] - tokens)
    return cut


def first_token(target: Target) -> Target:
    """Up to where its answer's first token is due."""
    lesson = _without_last(target.lesson, len(target.lesson.answer_positions) - 1)
    count = len(lesson.student_positions)
    states = None if target.states is None else target.states[:count]
    entry = None if target.entry is None else target.entry[: len(lesson.student)]
    return Target(lesson, target.indices[:count], target.logprobs[:count], states, entry)


def _shared(answers: Iterable[Tokens]) -> dict[Tokens, int]:
    """How many of its first tokens each has in common with some other."""
    shared = dict.fromkeys(sorted(answers), 0)
    for one, other in pairwise(list(shared)):
        shared[other] = shared_length(one, other)
        shared[one] = max(shared[one], shared[other])
    return shared


def _without_last(lesson: Lesson, count: int) -> Lesson:
    if count <= 0:
        return lesson
    names = ("student", "teacher", "student_positions", "teacher_positions", "given")
    return replace(lesson, **{name: getattr(lesson, name)[:-count] for name in names})
