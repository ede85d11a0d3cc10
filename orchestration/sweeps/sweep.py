"""A sweep as a run's campaign: a grid or a search, then each group's winner on test data."""

import math
from collections.abc import Sequence
from typing import Protocol

from retentia.orchestration.errors import UsageError
from retentia.orchestration.execution.graph import Graph
from retentia.orchestration.planning.planner import Planner
from retentia.orchestration.planning.steps import Trial
from retentia.orchestration.redaction import SECRETS
from retentia.orchestration.spec.document import Document, Override
from retentia.orchestration.spec.yaml_text import dump
from retentia.orchestration.store.events import Event, SweepInfo
from retentia.orchestration.store.outputs import Outputs
from retentia.orchestration.store.state import RunState
from retentia.orchestration.sweeps.grid import Grid
from retentia.orchestration.sweeps.points import Point, TrialMaker, group_of
from retentia.orchestration.sweeps.ranking import missing_metric, ranked, standings
from retentia.orchestration.sweeps.schema import read_sweep


class Explorer(Protocol):
    """The development phase."""

    opening: list[Trial]
    foreseen: list[Trial]
    samples: list[Point]  # between them, they have every value that can be listed
    points: dict[int, Point]  # by trial

    @property
    def finished(self) -> bool:
        """Whether it will add no more trials."""

    def steer(self, graph: Graph, state: RunState, news: Sequence[Event]) -> None: ...


class Sweep:
    def __init__(
        self, outputs: Outputs, planner: Planner, document: Document, overrides: Sequence[Override]
    ) -> None:
        self.settings = read_sweep(document.with_overrides(overrides))
        self._maker = TrialMaker(planner, self.settings, overrides)
        self._explorer: Explorer
        if self.settings.search:
            from retentia.orchestration.sweeps.search import Search  # Optuna is slow to import

            self._explorer = Search(outputs, self._maker)
        else:
            self._explorer = Grid(self._maker)
        self.opening = self._explorer.opening
        self.foreseen = list(self._explorer.foreseen)
        self.info = SweepInfo(
            objectives=self.settings.objectives,
            seed_key=self.settings.seed_key,
            widened=self.settings.widen,
        )
        self._tested = self.settings.test is None
        for point in self._explorer.samples if self.settings.test else ():
            self.foreseen += self._maker.trials(point, test=True)
        self._untested: list[str] = []  # the groups that have no winner
        self._check_scored_stages()
        self._check_effects()

    def spec_text(self) -> str:
        """As written, since its references have another value in each trial."""
        return dump(SECRETS.hide_in(self.settings.document.data))

    def steer(self, graph: Graph, state: RunState, news: Sequence[Event]) -> None:
        self._explorer.steer(graph, state, news)
        if not self._tested and self._explorer.finished and not graph.busy:
            self._tested = True
            for point in self._winners(state):
                for trial in self._maker.trials(point, test=True):
                    graph.add(trial)
        if self._untested and not graph.busy:
            raise UsageError(
                f"No point has a score, so none was tested, for: {'; '.join(self._untested)}"
            )

    def _winners(self, state: RunState) -> list[Point]:
        objectives, points = self.settings.objectives, self._explorer.points
        winners: dict[str, Point] = {}
        for standing in ranked(standings(state, points), objectives):
            if standing.costs(objectives)[0] != math.inf:
                point = points[standing.trials[0]]
                winners.setdefault(group_of(self.settings, point), point)
        if not winners:
            cause = missing_metric(state, next(iter(objectives)))
            raise UsageError(f"Nothing could be tested: {cause}")
        groups = {group_of(self.settings, point) for point in points.values()}
        self._untested = sorted(groups - winners.keys())
        return list(winners.values())

    def _check_scored_stages(self) -> None:
        """A trial that leaves out an objective's stage has no score, so some trial must keep it."""
        settings = self.settings
        places = {name: ("sweep", "objectives", name) for name in settings.objectives}
        prune = settings.prune and (settings.prune.metric, ("sweep", "search", "prune", "metric"))
        for name, place in [*places.items(), *([prune] if prune else [])]:
            stage = name.partition(".")[0]
            if not any(stage in trial.steps for trial in (*self.opening, *self.foreseen)):
                problem = f"no trial would log '{name}': no stage uses '{stage}' with its options."
                raise settings.document.key_error(place, problem)

    def _check_effects(self) -> None:
        """Refuse seeds and test values that reach no stage: cached scores would pass for new."""
        settings, samples = self.settings, self._explorer.samples
        document = settings.document

        def keys(point: Point, stage: str | None, *, test: bool = False) -> set[tuple[str, ...]]:
            return {
                tuple(step.key for step in trial.steps.values() if stage in (None, step.name))
                for trial in self._maker.trials(point, test=test)
            }

        if len(settings.seeds) > 1 and all(len(keys(point, None)) == 1 for point in samples):
            raise document.key_error(("sweep", "seeds"), f"no stage uses '{settings.seed_key}'.")
        if settings.test:
            stage = next(iter(settings.objectives)).partition(".")[0]
            point = next((each for each in samples if keys(each, stage) != {()}), samples[0])
            if settings.test.seeds and len(keys(point, None, test=True)) < len(settings.test.seeds):
                place = ("sweep", "test", "seeds")
                raise document.key_error(place, f"no stage uses '{settings.seed_key}'.")
            if keys(point, stage) == keys(point, stage, test=True):
                problem = f"the test values change nothing that '{stage}' depends on."
                raise document.key_error(("sweep", "test", "with"), problem)
