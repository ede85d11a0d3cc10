"""From a point, which is a value for each swept key, to its trials: one per seed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from retentia.orchestration.errors import UsageError
from retentia.orchestration.planning.planner import Planner
from retentia.orchestration.planning.steps import Trial
from retentia.orchestration.spec.document import Override, key_path, texts_in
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


def group_of(settings: SweepSettings, point: Point) -> str:
    """Names the points of which one goes on to the test data."""
    return ", ".join(
        f"{key}={point[key]!r}" for key in (settings.test.per if settings.test else [])
    )


@dataclass(frozen=True)
class TrialMaker:
    planner: Planner
    settings: SweepSettings
    fixed: Sequence[Override]  # the command line's, which the document has already

    def trials(self, point: Point, *, test: bool = False) -> list[Trial]:
        settings = self.settings
        listed = (test and settings.test and settings.test.seeds) or settings.seeds
        seeds = [{settings.seed_key: seed} for seed in listed if settings.seed_key]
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
        swept = {key: _resolved(trial, key, value) for key, value in values.items()}
        phase = {PHASE: "test" if test else "development"} if settings.test else {}
        return replace(trial, overrides={**fixed, **trial.overrides}, swept=swept | phase)


def _resolved(trial: Trial, key: str, written: object) -> object:
    if not any("${" in text for text in texts_in(written)):
        return written
    value: Any = trial.spec.resolved
    for name in key_path(key):
        value = value[int(name) if isinstance(value, list) else name]
    return {name: value[name] for name in written} if isinstance(written, dict) else value
