"""Gathers the curves that a search prunes on, and shows them to the pruner from their start."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from retentia.orchestration.errors import UsageError, suggest
from retentia.orchestration.store.events import Logged
from retentia.orchestration.store.outputs import Outputs
from retentia.orchestration.store.state import RunState
from retentia.orchestration.sweeps.points import Point, group_of
from retentia.orchestration.sweeps.schema import SweepSettings
from retentia.orchestration.sweeps.studies import Pruning


@dataclass
class _Curve:
    batches: int = 0
    points: list[tuple[int, float]] = field(default_factory=list)


class Pruner:
    """Points compete within their test group only, so that every group keeps a winner."""

    def __init__(self, outputs: Outputs, settings: SweepSettings) -> None:
        prune = settings.prune
        assert prune is not None
        self._outputs = outputs
        self._settings = settings
        self._stage, _, self._metric = prune.metric.partition(".")
        self._groups: dict[str, Pruning] = defaultdict(lambda: Pruning(prune))
        self._curves: dict[str, _Curve] = defaultdict(_Curve)  # by attempt
        self._shown: dict[tuple[int, str], int] = {}  # how much of which curve, for each point

    def notice(self, batch: Logged) -> None:
        curve = self._curves[batch.attempt]
        if batch.number == curve.batches:
            curve.batches += 1
            curve.points += [
                (step, value)
                for name, step, value, _ in batch.points
                if name == self._metric and step is not None
            ]

    def is_behind(
        self, number: int, point: Point, state: RunState, trial: int, *, to_the_end: bool
    ) -> bool:
        """Show the pruner what is new of a trial's curve, until it says stop or to the end."""
        stage = state.trials[trial].stages.get(self._stage)
        if stage is None or (attempt := stage.now.attempt) is None:
            return False
        curve, published = self._curves[attempt], state.attempt_of(stage).published
        if published and curve.batches < published.batches:  # it is cached
            for batch in self._outputs.records(attempt):
                self.notice(batch)
        if published and not curve.points:
            logged = published.findings.metrics
            hint = "Log it with step=." if self._metric in logged else suggest(self._metric, logged)
            raise UsageError(f"'{self._stage}' has no curve '{self._metric}' to prune on. {hint}")
        new = curve.points[self._shown.get((number, attempt), 0) :]
        self._shown[number, attempt] = len(curve.points)
        verdicts = (self._pruning(point).should_stop(number, step, value) for step, value in new)
        return any(list(verdicts) if to_the_end else verdicts)

    def told(self, number: int, point: Point) -> list[tuple[int, float]]:
        return self._pruning(point).told[number]

    def recall(self, number: int, point: Point, told: Sequence[tuple[int, float]]) -> None:
        for step, value in told:
            self._pruning(point).should_stop(number, step, value)

    def _pruning(self, point: Point) -> Pruning:
        return self._groups[group_of(self._settings, point)]
