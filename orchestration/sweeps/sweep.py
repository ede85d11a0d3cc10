"""A sweep as a run's campaign: a grid or a search, then each group's winner on test data."""

import json
import math
from collections import defaultdict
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
from retentia.orchestration.sweeps.points import Point, TrialMaker, grid_points
from retentia.orchestration.sweeps.ranking import Standing, missing_metric, ranked, standings
from retentia.orchestration.sweeps.schema import read_sweep


class Explorer(Protocol):
    """The development phase."""

    opening: list[Trial]
    foreseen: list[Trial]
    samples: list[Point]  # between them, they have every value that can be listed
    points: dict[int, Point]  # by trial

    def steer(self, graph: Graph, state: RunState, news: Sequence[Event]) -> None: ...


class Grid:
    def __init__(self, maker: TrialMaker) -> None:
        self.samples = list(grid_points(maker.settings))
        planned = [(point, trial) for point in self.samples for trial in maker.trials(point)]
        self.opening = [trial for _, trial in planned]
        self.foreseen: list[Trial] = []
        self.points = {number: point for number, (point, _) in enumerate(planned)}

    def steer(self, graph: Graph, state: RunState, news: Sequence[Event]) -> None:
        pass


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
        self.info = SweepInfo(objectives=self.settings.objectives, seed_key=self.settings.seed_key)
        self._tested = self.settings.test is None
        for point in self._explorer.samples if self.settings.test else ():
            self.foreseen += self._maker.trials(point, test=True)

    def spec_text(self) -> str:
        """As written, since its references have another value in each trial."""
        return dump(SECRETS.hide_in(self.settings.document.data))

    def steer(self, graph: Graph, state: RunState, news: Sequence[Event]) -> None:
        self._explorer.steer(graph, state, news)
        if not self._tested and not graph.busy:
            self._tested = True
            for point in self._winners(state):
                for trial in self._maker.trials(point, test=True):
                    graph.add(trial)

    def _winners(self, state: RunState) -> list[Point]:
        objectives, points = self.settings.objectives, self._explorer.points
        per = self.settings.test.per if self.settings.test else []
        groups: dict[str, list[Standing]] = defaultdict(list)
        for standing in ranked(standings(state, points), objectives):
            if standing.costs(objectives)[0] != math.inf:
                groups[json.dumps([standing.values[key] for key in per])].append(standing)
        if not groups:
            raise UsageError(
                f"Nothing could be tested: {missing_metric(state, next(iter(objectives)))}"
            )
        return [points[best.trials[0]] for best, *_ in groups.values()]
