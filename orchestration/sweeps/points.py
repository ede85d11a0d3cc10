"""From a point, which is a value for each swept key, to its trials: one per seed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from retentia.orchestration.errors import UsageError
from retentia.orchestration.planning.planner import Planner
from retentia.orchestration.planning.steps import Trial
from retentia.orchestration.spec.document import Override, key_path
from retentia.orchestration.sweeps.ranking import PHASE
from retentia.orchestration.sweeps.schema import SweepSettings

Point = Mapping[str, Any]


def grid_points(settings: SweepSettings) -> Iterator[Point]:
    """The last axis varies fastest."""
    steps = [
        [dict(zip(axis, values, strict=True)) for values in zip(*axis.values(), strict=True)]
        for axis in settings.axes
    ]
    for parts in product(*steps):
        yield {key: value for part in parts for key, value in part.items()}


@dataclass(frozen=True)
class TrialMaker:
    planner: Planner
    settings: SweepSettings
    fixed: Sequence[Override]  # the command line's, which the document has already

    def trials(self, point: Point, *, test: bool = False) -> list[Trial]:
        settings = self.settings
        seeds = [{settings.seed_key: seed} for seed in settings.seeds if settings.seed_key]
        return [self._trial({**point, **seed}, test) for seed in seeds or [{}]]

    def _trial(self, values: Point, test: bool) -> Trial:
        settings, document = self.settings, self.settings.document
        for override in self.fixed:
            if key_path(override.key) in map(key_path, values):
                place = ".".join(settings.written_at(override.key))
                raise UsageError(
                    f"{override.origin.label}: the sweep sets this key. Override '{place}' instead."
                )
        # A key within a swept mapping is set after it, whichever stands first.
        overrides = [
            Override(key, values[key], document.written_at(settings.written_at(key)))
            for key in sorted(values, key=lambda key: len(key_path(key)))
        ]
        for key, value in settings.test.options.items() if settings.test and test else ():
            overrides.append(
                Override(key, value, document.written_at(("sweep", "test", "with", key)))
            )
        trial = self.planner.trial(document, overrides)
        fixed = {each.key: each.value for each in self.fixed if not each.key.startswith("sweep")}
        phase = {PHASE: "test" if test else "development"} if settings.test else {}
        return replace(trial, overrides={**fixed, **trial.overrides}, swept={**values, **phase})
