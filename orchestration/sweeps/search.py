"""A sampled search: keeps a few points running, and stops those that fall behind."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from retentia.orchestration.digests import digest_value
from retentia.orchestration.errors import UsageError
from retentia.orchestration.execution.graph import Graph
from retentia.orchestration.planning.forecast import run_checks
from retentia.orchestration.planning.steps import Trial
from retentia.orchestration.store.events import Event, Logged
from retentia.orchestration.store.outputs import Outputs
from retentia.orchestration.store.state import RunState
from retentia.orchestration.sweeps.ledger import Draw, Ledger
from retentia.orchestration.sweeps.points import Point, TrialMaker
from retentia.orchestration.sweeps.ranking import standings
from retentia.orchestration.sweeps.studies import Pruning, Sampling


@dataclass
class _Candidate:
    """A drawn point whose trials have not all ended."""

    number: int
    draw: Draw
    trials: list[int] = field(default_factory=list)
    attempt: str | None = None  # the one whose curve is watched: the first seed's
    batches: int = 0  # of that attempt, that the pruner has seen
    pruned: bool = False


class Search:
    def __init__(self, outputs: Outputs, maker: TrialMaker) -> None:
        settings = maker.settings
        assert settings.search is not None
        self.samples = list(_corners(maker))
        self.opening: list[Trial] = []
        self.foreseen = [trial for point in self.samples for trial in maker.trials(point)]
        self.points: dict[int, Point] = {}
        self._outputs = outputs
        self._maker = maker
        self._search = settings.search
        self._sampling = Sampling(settings.search, settings.space, len(settings.objectives))
        self._pruning = Pruning(settings.prune) if settings.prune else None
        self._ledger = Ledger(outputs.storage, self._identity())
        self._open: list[_Candidate] = []
        self._drawn = 0

    def steer(self, graph: Graph, state: RunState, news: Sequence[Event]) -> None:
        batches = [event for event in news if isinstance(event, Logged)]
        for candidate in self._open if news else ():
            self._watch(candidate, graph, state, batches)
        while True:
            ended = [each for each in self._open if _has_ended(each, state)]
            for candidate in ended:
                self._conclude(candidate, state)
            if len(self._open) >= self._search.parallel or self._drawn >= self._search.trials:
                return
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
        candidate = _Candidate(number, known or Draw(params=params))
        if known is None:
            self._ledger.write(number, candidate.draw)
        self._open.append(candidate)
        point = {
            key: given.values[int(params[key])] if given.kind == "choice" else params[key]
            for key, given in self._maker.settings.space.items()
        }
        try:
            trials = self._maker.trials(point)
            run_checks(trials)
        except UsageError as error:
            candidate.trials = [graph.add_refused(point, str(error))]
            return
        candidate.trials = [graph.add(trial) for trial in trials]
        self.points |= dict.fromkeys(candidate.trials, point)
        if candidate.draw.verdict == "pruned":
            self._tell_pruner(candidate, candidate.draw.curve)
            self._prune(candidate, graph)
        else:
            self._watch(candidate, graph, state, [])

    def _watch(
        self, candidate: _Candidate, graph: Graph, state: RunState, news: Sequence[Logged]
    ) -> None:
        prune = self._maker.settings.prune
        if prune is None or candidate.pruned:
            return
        name, _, metric = prune.metric.partition(".")
        stage = state.trials[candidate.trials[0]].stages.get(name)
        if stage is None or stage.now.attempt is None:
            return
        if candidate.attempt != stage.now.attempt:
            candidate.attempt, candidate.batches = stage.now.attempt, 0
        batches = [batch for batch in news if batch.attempt == candidate.attempt]
        published = state.attempt_of(stage).published
        if published and candidate.batches + len(batches) < published.batches:
            batches = self._outputs.records(published.attempt)  # a cached curve
        batches = [batch for batch in batches if batch.number >= candidate.batches]
        candidate.batches += len(batches)
        curve = (
            (step, value)
            for batch in batches
            for logged, step, value, _ in batch.points
            if logged == metric and step is not None
        )
        # A point that an earlier run kept stays, though the curves now come in another order.
        keep = candidate.draw.verdict == "kept" or _has_ended(candidate, state)
        if self._tell_pruner(candidate, curve, to_the_end=keep) and not keep:
            self._prune(candidate, graph)

    def _tell_pruner(
        self, candidate: _Candidate, curve: Iterable[tuple[int, float]], *, to_the_end: bool = False
    ) -> bool:
        assert self._pruning is not None
        for step, value in curve:
            if self._pruning.should_stop(candidate.number, step, value) and not to_the_end:
                return True
        return False

    def _prune(self, candidate: _Candidate, graph: Graph) -> None:
        candidate.pruned = True
        for trial in candidate.trials:
            graph.drop(trial, "pruned")

    def _conclude(self, candidate: _Candidate, state: RunState) -> None:
        self._open.remove(candidate)
        (standing,) = standings(state, candidate.trials)
        costs = standing.costs(self._maker.settings.objectives)
        self._sampling.tell(candidate.number, costs, pruned=candidate.pruned)
        draw = candidate.draw
        if draw.verdict == "open" and candidate.pruned and self._pruning:
            curve = self._pruning.told[candidate.number]
            self._ledger.write(
                candidate.number, Draw(params=draw.params, verdict="pruned", curve=curve)
            )
        elif draw.verdict == "open" and set(standing.statuses) == {"done"}:
            self._ledger.write(candidate.number, Draw(params=draw.params, verdict="kept"))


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
