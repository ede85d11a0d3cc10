"""A sampled search: keeps a few points running, and stops those that fall behind.

What it has drawn and decided is kept in the store, so that it goes on where it stopped:

searches/<search>/<number>.json
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from retentia.orchestration.digests import digest_value
from retentia.orchestration.errors import UsageError
from retentia.orchestration.execution.graph import Graph
from retentia.orchestration.planning.forecast import run_checks
from retentia.orchestration.planning.steps import Trial
from retentia.orchestration.store.events import Event, Logged, StageChanged
from retentia.orchestration.store.manifest import Stored
from retentia.orchestration.store.outputs import Outputs
from retentia.orchestration.store.state import RunState
from retentia.orchestration.store.storage import Storage, read_record
from retentia.orchestration.sweeps.points import Point, TrialMaker
from retentia.orchestration.sweeps.pruning import Pruner
from retentia.orchestration.sweeps.ranking import missing_metric, standings
from retentia.orchestration.sweeps.studies import Sampling


class Draw(Stored):
    params: dict[str, int | float]  # for a choice, its position
    verdict: Literal["open", "kept", "pruned"] = "open"
    curve: list[tuple[int, float]] = []  # of a pruned one: what the pruner was told


class Ledger:
    def __init__(self, storage: Storage, search: str) -> None:
        self._storage = storage
        self._search = search

    def read(self, number: int) -> Draw | None:
        return read_record(self._storage, self._name(number), Draw.model_validate_json)

    def write(self, number: int, draw: Draw) -> None:
        self._storage.write(self._name(number), draw.encode())

    def _name(self, number: int) -> str:
        return f"searches/{self._search}/{number:06}.json"


_POINTS_TO_LOG_IT = 3  # an objective may be absent from a point, but not from this many in a row


@dataclass
class _Candidate:
    """A drawn point whose trials have not all ended."""

    number: int
    draw: Draw
    point: Point
    trials: list[int] = field(default_factory=list)
    pruned: bool = False


class Search:
    def __init__(self, outputs: Outputs, maker: TrialMaker) -> None:
        settings = maker.settings
        assert settings.search is not None
        self.samples = list(_corners(maker))
        planned = [maker.trials(point) for point in self.samples]
        self.opening: list[Trial] = []
        self.foreseen = [trial for trials in planned for trial in trials]
        self.points: dict[int, Point] = {}
        self._maker = maker
        self._search = settings.search
        self._sampling = Sampling(settings.search, settings.space, len(settings.objectives))
        self._pruner = Pruner(outputs, settings) if settings.prune else None
        self._ledger = Ledger(outputs.storage, self._identity())
        self._open: list[_Candidate] = []
        self._drawn = self._done = 0
        self._budget = settings.search.trials
        keys = [{step.key for each in trials for step in each.steps.values()} for trials in planned]
        self._shared = set.intersection(*keys)  # what every point needs

    @property
    def finished(self) -> bool:
        return not self._open and self._drawn >= self._budget

    def steer(self, graph: Graph, state: RunState, news: Sequence[Event]) -> None:
        """It draws one point at a time, so that the driver can stop in between."""
        for event in news:
            if isinstance(event, StageChanged) and event.status == "failed":
                if state.trials[event.trial].stages[event.stage].planned.key in self._shared:
                    self._budget = 0  # every further draw would be blind, and stay in the ledger
            elif isinstance(event, Logged) and self._pruner:
                self._pruner.notice(event)
        for candidate in list(self._open) if news else ():
            self._watch(candidate, graph, state)
            if _has_ended(candidate, state):
                self._conclude(candidate, state)
        if len(self._open) < self._search.parallel and self._drawn < self._budget:
            self._begin(graph, state)

    def _identity(self) -> str:
        """All that the draws depend on. The budget is left out, so that it can be raised."""
        settings = self._maker.settings
        keys = [sorted(step.key for step in trial.steps.values()) for trial in self.foreseen]
        search = self._search.model_dump(include={"space", "sampler", "seed"})
        prune = settings.prune and settings.prune.model_dump()
        return digest_value([search, prune, list(settings.objectives.items()), keys])

    def _begin(self, graph: Graph, state: RunState) -> None:
        number, self._drawn = self._drawn, self._drawn + 1
        known = self._ledger.read(number)
        params = self._sampling.ask(number, known.params if known else None)
        point = {
            key: given.values[int(params[key])] if given.kind == "choice" else params[key]
            for key, given in self._maker.settings.space.items()
        }
        candidate = _Candidate(number, known or Draw(params=params), point)
        if known is None:
            self._ledger.write(number, candidate.draw)
        self._open.append(candidate)
        try:
            trials = self._maker.trials(point)
            run_checks(trials)
        except UsageError as error:
            candidate.trials = [graph.add_refused(point, str(error))]
            return
        candidate.trials = [graph.add(trial) for trial in trials]
        self.points |= dict.fromkeys(candidate.trials, point)
        if candidate.draw.verdict == "pruned" and self._pruner:
            self._pruner.recall(number, point, candidate.draw.curve)
            self._prune(candidate, graph)

    def _watch(self, candidate: _Candidate, graph: Graph, state: RunState) -> None:
        if self._pruner is None or candidate.pruned:
            return
        # A point that an earlier run kept stays, though the curves now come in another order.
        keep = candidate.draw.verdict == "kept" or _has_ended(candidate, state)
        watched = (candidate.number, candidate.point, state, candidate.trials[0])
        if self._pruner.is_behind(*watched, to_the_end=keep) and not keep:
            self._prune(candidate, graph)

    def _prune(self, candidate: _Candidate, graph: Graph) -> None:
        candidate.pruned = True
        for trial in candidate.trials:
            graph.drop(trial, "pruned")

    def _conclude(self, candidate: _Candidate, state: RunState) -> None:
        self._open.remove(candidate)
        number, draw, objectives = candidate.number, candidate.draw, self._maker.settings.objectives
        (standing,) = standings(state, candidate.trials)
        self._sampling.tell(number, standing.costs(objectives), pruned=candidate.pruned)
        if draw.verdict == "open" and candidate.pruned and self._pruner:
            curve = self._pruner.told(number, candidate.point)
            self._ledger.write(number, Draw(params=draw.params, verdict="pruned", curve=curve))
        if set(standing.statuses) != {"done"}:
            return
        if draw.verdict == "open":
            self._ledger.write(number, Draw(params=draw.params, verdict="kept"))
        self._done += 1
        for name in objectives if self._done == _POINTS_TO_LOG_IT else ():
            if not any(name in state.final_metrics(trial) for trial in state.trials):
                raise UsageError(f"The search has stopped: {missing_metric(state, name)}")


def _has_ended(candidate: _Candidate, state: RunState) -> bool:
    return all(state.trials[trial].status != "running" for trial in candidate.trials)


def _corners(maker: TrialMaker) -> Iterator[Point]:
    """A few points that between them have each bound and each choice."""
    space = maker.settings.space
    for index in range(max(len(given.values) for given in space.values())):
        point = {key: given.values[index % len(given.values)] for key, given in space.items()}
        # A whole bound of a continuous range would hide that its option takes whole numbers only.
        yield {
            key: _inside(space[key].values, value)
            if space[key].kind in ("uniform", "log")
            else value
            for key, value in point.items()
        }


def _inside(bounds: list[float], end: float) -> float:
    return end + (sum(bounds) / 2 - end) * 1e-6
