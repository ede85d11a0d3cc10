"""Compares a sweep's points by their means over seeds."""

import json
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from retentia.orchestration.errors import suggest
from retentia.orchestration.store.events import Direction
from retentia.orchestration.store.state import RunState

PHASE = "phase"  # the swept key that tells development trials from test trials


@dataclass
class Standing:
    """One point, with its trials."""

    values: dict[str, Any]  # the swept ones, without the seed
    trials: list[int] = field(default_factory=list)
    statuses: list[str] = field(default_factory=list)
    metrics: list[dict[str, float]] = field(default_factory=list)  # of the trials that are done

    def scores(self, metric: str) -> list[float]:
        found = [each[metric] for each in self.metrics if metric in each]
        return [value for value in found if math.isfinite(value)]

    def mean(self, metric: str) -> float | None:
        """None unless every seed has a score: the mean of those that survived would flatter."""
        scores = self.scores(metric)
        return statistics.fmean(scores) if len(scores) == len(self.trials) else None

    def spread(self, metric: str) -> float | None:
        """The sample standard deviation."""
        whole = self.mean(metric) is not None and len(self.trials) > 1
        return statistics.stdev(self.scores(metric)) if whole else None

    def costs(self, objectives: Mapping[str, Direction]) -> tuple[float, ...]:
        """Lower is better, and infinity stands for no score."""
        means = [(self.mean(name), direction) for name, direction in objectives.items()]
        return tuple(
            math.inf if mean is None else -mean if direction == "max" else mean
            for mean, direction in means
        )


def standings(state: RunState, trials: Iterable[int]) -> list[Standing]:
    seed_key = state.info.sweep.seed_key if state.info.sweep else None
    found: dict[str, Standing] = {}
    for number in trials:
        trial = state.trials[number]
        values = {key: value for key, value in trial.planned.swept.items() if key != seed_key}
        # A search may draw one point twice. That is no further seed, so it stands apart.
        label, seed = json.dumps(values), trial.planned.swept.get(seed_key or "")
        while label in found and any(
            state.trials[other].planned.swept.get(seed_key or "") == seed
            for other in found[label].trials
        ):
            label += "+"
        standing = found.setdefault(label, Standing(values))
        standing.trials.append(number)
        standing.statuses.append(trial.status)
        if trial.status == "done":
            standing.metrics.append(state.final_metrics(number))
    return list(found.values())


def ranked(points: Sequence[Standing], objectives: Mapping[str, Direction]) -> list[Standing]:
    """By the first objective, then the next. Ties keep their order."""
    return sorted(points, key=lambda point: point.costs(objectives))


def pareto_front(points: Sequence[Standing], objectives: Mapping[str, Direction]) -> list[Standing]:
    """The points that no other matches in every objective and beats in one."""
    front: list[tuple[tuple[float, ...], Standing]] = []
    for point in ranked(points, objectives):  # so that only an earlier one can dominate
        costs = point.costs(objectives)
        dominated = any(
            other != costs and all(a <= b for a, b in zip(other, costs, strict=True))
            for other, _ in front
        )
        if math.inf not in costs and not dominated:
            front.append((costs, point))
    return [point for _, point in front]


def at_an_edge(
    points: Sequence[Standing], objectives: Mapping[str, Direction], key: str
) -> list[tuple[Standing, float]]:
    """Of points that differ only in `key`, the best if it has its lowest or highest value.

    Each comes with the value next to its own. One that an inner point equals is left out.
    """
    lines: dict[str, list[Standing]] = {}
    for point in points:
        lines.setdefault(json.dumps(point.values | {key: None}), []).append(point)
    found = []
    for line in lines.values():
        line.sort(key=lambda point: point.values[key])
        best = ranked([*line[1:-1], line[0], line[-1]], objectives)[0]
        for edge, inner in zip((line[0], line[-1]), line[1:2] + line[-2:-1], strict=False):
            if edge is best and best.costs(objectives)[0] != math.inf:
                found.append((best, inner.values[key]))
    return found


def within_spread(one: Standing, other: Standing, metric: str) -> bool:
    """Whether the means differ by no more than single runs of the two usually do."""
    first, second = one.spread(metric), other.spread(metric)
    if first is None or second is None:
        return False
    gap = statistics.fmean(one.scores(metric)) - statistics.fmean(other.scores(metric))
    return abs(gap) <= math.hypot(first, second)


def missing_metric(state: RunState, name: str) -> str:
    logged = dict.fromkeys(
        metric for trial in state.trials for metric in state.final_metrics(trial)
    )
    if name in logged or not logged:
        return f"no point has a finite '{name}' for all of its seeds."
    return f"no trial logged '{name}'. {suggest(name, logged)}"
