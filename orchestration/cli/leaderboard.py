"""A sweep's points, ranked."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence

from rich.console import Console

from retentia.orchestration.cli import text
from retentia.orchestration.store.events import Direction
from retentia.orchestration.store.state import RunState
from retentia.orchestration.sweeps.ranking import (
    PHASE,
    Standing,
    missing_metric,
    pareto_front,
    ranked,
    standings,
)

_MOST_ROWS = 20
_MOST_METRICS = 3


def print_leaderboard(out: Console, state: RunState) -> None:
    out.print(f"{len(state.trials)} trials: {text.tally(t.status for t in state.trials.values())}")
    out.print(f"stages: {text.tally(stage.now.status for stage in state.stages())}")
    objectives, metrics = _metrics(state)
    points = standings(state, state.trials)
    tested = [point for point in points if point.values.get(PHASE) == "test"]
    explored = [point for point in points if point.values.get(PHASE) != "test"]
    order = ", then ".join(f"{name} ({direction})" for name, direction in objectives.items())
    front = pareto_front(explored, objectives) if len(objectives) > 1 else []
    title = f"Ranked by {order}" if objectives else "Trials"
    _print_points(out, state, title, ranked(explored, objectives), metrics, front)
    if tested:
        _print_points(out, state, "The winners on test data", tested, metrics, [])
    if any(len(point.trials) > 1 for point in points):
        out.print("Each score is the mean ± standard deviation over the seeds.")
    for name in objectives if state.status == "done" else ():
        if all(point.mean(name) is None for point in explored):
            out.print(text.plain(f"Nothing is ranked: {missing_metric(state, name)}", "yellow"))


def _metrics(state: RunState) -> tuple[Mapping[str, Direction], list[str]]:
    """The objectives, and the metrics to show. By default, the last stage's first ones."""
    objectives = state.info.sweep.objectives if state.info.sweep else {}
    if objectives:
        return objectives, list(objectives)
    done = next((trial for trial in state.trials.values() if trial.status == "done"), None)
    for name, stage in reversed(done.stages.items()) if done else ():
        if logged := [f"{name}.{metric}" for metric in state.attempt_of(stage).findings.metrics]:
            return {logged[0]: "min" if "loss" in logged[0] else "max"}, logged[:_MOST_METRICS]
    return {}, []


def _print_points(
    out: Console,
    state: RunState,
    title: str,
    points: Sequence[Standing],
    metrics: Sequence[str],
    front: Sequence[Standing],
) -> None:
    keys = list(dict.fromkeys(key for point in points for key in point.values if key != PHASE))
    percent = {
        f"{stage.planned.name}.{name}"
        for stage in state.stages()
        for name in state.attempt_of(stage).findings.percent
    }
    on_front = {id(point) for point in front}
    shown = [each for at, each in enumerate(points) if at < _MOST_ROWS or id(each) in on_front]
    rows = [
        [
            _trials(point.trials),
            *(_value(point.values.get(key)) for key in keys),
            *(_score(point, name, name in percent) for name in metrics),
            "Pareto front" if id(point) in on_front else _remark(point),
        ]
        for point in shown
    ]
    out.print()
    out.print(text.plain(title, "bold"))
    out.print(text.table(["trial", *map(_short, keys), *metrics, ""], rows))
    if len(shown) < len(points):
        out.print(f"... and {len(points) - len(shown)} more")


def _trials(numbers: Sequence[int]) -> str:
    return str(numbers[0]) if len(numbers) == 1 else f"{numbers[0]}-{numbers[-1]}"


def _short(key: str) -> str:
    return key.removeprefix("vars.").removeprefix("stages.").replace(".with.", ".")


def _value(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _score(point: Standing, metric: str, percent: bool) -> str:
    found = [each for each in (point.mean(metric), point.spread(metric)) if each is not None]
    return " ± ".join(text.number(each, percent=percent) for each in found)


def _remark(point: Standing) -> str:
    unfinished = Counter(status for status in point.statuses if status != "done")
    return text.tally(unfinished.elements()) if len(point.trials) > 1 else "".join(unfinished)
