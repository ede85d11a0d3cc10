"""A grid's trials, and further ones where the best value of `widen` lies at its edge."""

from collections.abc import Sequence

from retentia.orchestration.errors import UsageError
from retentia.orchestration.execution.graph import Graph
from retentia.orchestration.planning.steps import Trial
from retentia.orchestration.store.events import Event
from retentia.orchestration.store.state import RunState
from retentia.orchestration.sweeps.points import Point, TrialMaker, grid_points
from retentia.orchestration.sweeps.ranking import at_an_edge, standings

MOST_WIDENINGS = 4


class Grid:
    def __init__(self, maker: TrialMaker) -> None:
        self.samples = list(grid_points(maker.settings))
        planned = [(point, trial) for point in self.samples for trial in maker.trials(point)]
        self.opening = [trial for _, trial in planned]
        self.foreseen: list[Trial] = []
        self.points = {number: point for number, (point, _) in enumerate(planned)}
        self._maker, self._widenings = maker, MOST_WIDENINGS if maker.settings.widen else 0

    @property
    def finished(self) -> bool:
        return not self._widenings

    def steer(self, graph: Graph, state: RunState, news: Sequence[Event]) -> None:
        key, objectives = self._maker.settings.widen, self._maker.settings.objectives
        while key and self._widenings and not graph.busy:
            self._widenings -= 1
            for best, inner in at_an_edge(standings(state, self.points), objectives, key):
                edge = self.points[best.trials[0]]
                if (value := _beyond(edge[key], inner)) not in (0, edge[key]):
                    self._add(graph, {**edge, key: value})

    def _add(self, graph: Graph, point: Point) -> None:
        try:
            trials = self._maker.trials(point)
        except UsageError:  # the option ends here, so the best stays at the edge
            return
        self.points |= {graph.add(trial): point for trial in trials}


def _beyond(edge: float, inner: float) -> float:
    """One more step by the same factor."""
    value = edge * edge / inner
    return round(value) if type(edge) is type(inner) is int else float(f"{value:.3g}")
