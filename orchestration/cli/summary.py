"""What a run came to: its stages and results, or a sweep's ranked points."""

import json
import shlex
import shutil
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from rich.console import Console

from retentia.orchestration.cli import text
from retentia.orchestration.cli.progress import describe_progress, stage_label
from retentia.orchestration.cli.tables import print_note, print_table
from retentia.orchestration.store.events import Direction, StageChanged
from retentia.orchestration.store.state import RunState, StageState, TrialState
from retentia.orchestration.sweeps.ranking import (
    PHASE,
    Standing,
    at_an_edge,
    missing_metric,
    pareto_front,
    ranked,
    standings,
    within_spread,
)
from retentia.orchestration.workspace import Workspace

_MOST_ROWS = 40


def print_summary(state: RunState, workspace: Workspace, form: str = "table") -> None:
    """As Markdown or LaTeX, only the tables go to stdout."""
    out = text.console(stderr=form != "table")
    info = state.info
    took = f" in {text.duration(state.finished_at - info.started_at)}" if state.finished_at else ""
    out.print(text.plain(f"{info.name}: {state.status}{took} (run {info.run_id})", "bold"))
    if info.sweep:
        _print_leaderboard(out, form, state)
        _print_notes(out, state, state.stages())
    elif state.trials:
        _print_trial(out, form, state, state.trials[0])
    if form == "table" and (query := _suggested_query(state)):
        out.print()
        out.print("Try:")
        out.print(text.plain(f"  {command_line(workspace, 'sql')} {query}"), soft_wrap=True)
    _print_failures(state, workspace)


def _print_trial(out: Console, form: str, state: RunState, trial: TrialState) -> None:
    stages = list(trial.stages.values())
    out.print()
    if len(stages) > _MOST_ROWS:
        out.print(text.tally(stage.now.status for stage in stages))
    else:
        rows = [_stage_row(state, stage) for stage in stages]
        print_table(form, ["stage", "status", "time", "results"], rows)
    _print_notes(out, state, stages)
    for stage in stages:
        for table in state.attempt_of(stage).findings.tables:
            columns = list(dict.fromkeys(name for row in table.rows for name in row))
            rows = [[row.get(name, "") for name in columns] for row in table.rows]
            print_table(form, columns, rows, table.title or stage.planned.name)


def _print_notes(out: Console, state: RunState, stages: Iterable[StageState]) -> None:
    notes = dict.fromkeys(
        f"{stage.planned.name}: {note}"
        for stage in stages
        for note in state.attempt_of(stage).findings.notes
    )
    for note in list(notes)[:_MOST_ROWS]:
        out.print()
        out.print(text.plain(note, "yellow"))
    if len(notes) > _MOST_ROWS:
        out.print(f"... and {len(notes) - _MOST_ROWS} more notes, in the logs")


def _stage_row(state: RunState, stage: StageState) -> list[object]:
    now, attempt = stage.now, state.attempt_of(stage)
    words = [text.metrics(attempt.findings)]
    if now.status == "running" and attempt.progress:
        words.insert(0, describe_progress(attempt.progress))
    if now.status == "skipped":
        words.append(now.error or "")
    if stage.planned.reused_from:
        words.append(f"(reused from {stage.planned.reused_from})")
    return [
        now.stage,
        text.status(now.status),
        text.duration(now.seconds),
        "  ".join(words).strip(),
    ]


def _print_failures(state: RunState, workspace: Workspace) -> None:
    errors = text.console(stderr=True)
    causes = [f"trial {n}: {trial.error}" for n, trial in state.trials.items() if trial.error]
    for cause in [*causes[:_MOST_ROWS], *filter(None, [state.error])]:
        errors.print(text.plain(f"\nerror: {cause}", "red"))
    failed: dict[tuple[str, str | None], list[StageChanged]] = defaultdict(list)
    for stage in state.stages():
        if stage.now.status == "failed":
            failed[stage.now.stage, stage.now.error].append(stage.now)
    for change, *alike in list(failed.values())[:_MOST_ROWS]:
        label = stage_label(change, state)
        more = f" (and in {len(alike)} more trials)" if alike else ""
        errors.print(text.plain(f"\nerror: stage '{label}' failed{more}: {change.error}", "red"))
        command = f"{command_line(workspace, 'logs')} {state.info.run_id} {label}"
        errors.print(text.plain(f"Its log: {command}"), soft_wrap=True)


def _suggested_query(state: RunState) -> str | None:
    """The last stage's first metrics across all runs, quoted for a shell."""
    if state.info.sweep:
        return f"\"from results where run_id = '{state.info.run_id}'\""
    for stage in reversed(list(state.stages())):
        if names := list(state.attempt_of(stage).findings.metrics)[:2]:
            columns = [f"{stage.planned.name}.{name}".replace('"', '""') for name in names]
            listed = ", ".join(f'"{column}"' for column in columns)
            return shlex.quote(f"select run_id, {listed} from results")
    return None


def command_line(workspace: Workspace, name: str) -> str:
    elsewhere = workspace.root != Path.cwd().resolve()
    place = ["--workspace", str(workspace.root)] if elsewhere else []
    return shlex.join([_program(), name, *place])


def _program() -> str:
    """As it can be typed again: by its path, where the environment is not activated."""
    called = Path(sys.argv[0])
    return sys.argv[0] if called.name == "retentia" and not shutil.which("retentia") else "retentia"


_MOST_POINTS = 20
_MOST_METRICS = 3


def _print_leaderboard(out: Console, form: str, state: RunState) -> None:
    out.print(f"{len(state.trials)} trials: {text.tally(t.status for t in state.trials.values())}")
    out.print(f"stages: {text.tally(stage.now.status for stage in state.stages())}")
    objectives, metrics = ranking_metrics(state)
    points = standings(state, state.trials)
    tested = [point for point in points if point.values.get(PHASE) == "test"]
    explored = [point for point in points if point.values.get(PHASE) != "test"]
    order = ", then ".join(f"{name} ({direction})" for name, direction in objectives.items())
    front = pareto_front(explored, objectives) if len(objectives) > 1 else []
    title = f"Ranked by {order}" if objectives else "Trials"
    widened = state.info.sweep and state.info.sweep.widened
    edges = at_an_edge(explored, objectives, widened) if widened else []
    remarks = _ties(explored, objectives) | _ties(tested, objectives)
    remarks |= {point.trials[0]: "best at the edge" for point, _ in edges}
    remarks |= {point.trials[0]: "Pareto front" for point in front}
    always = {point.trials[0] for point in [*front, *(point for point, _ in edges)]}
    _print_points(form, state, title, ranked(explored, objectives), metrics, remarks, always)
    if tested:
        title = "The winners on test data"
        _print_points(form, state, title, ranked(tested, objectives), metrics, remarks, always)
    if any(len(point.trials) > 1 for point in points):
        print_note(form, "Each score is the mean ± standard deviation over the seeds.")
    for name in objectives if state.status == "done" else ():
        if all(point.mean(name) is None for point in explored):
            out.print(text.plain(f"Nothing is ranked: {missing_metric(state, name)}", "yellow"))


def _ties(points: Sequence[Standing], objectives: Mapping[str, Direction]) -> dict[int, str]:
    """By first trial, for the points that the seeds' spread does not tell from the best."""
    if not (objectives and points):
        return {}
    (metric, *_), (best, *others) = objectives, ranked(points, objectives)
    return {x.trials[0]: "ties with the best" for x in others if within_spread(x, best, metric)}


def ranking_metrics(state: RunState) -> tuple[Mapping[str, Direction], list[str]]:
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
    form: str,
    state: RunState,
    title: str,
    points: Sequence[Standing],
    metrics: Sequence[str],
    remarks: Mapping[int, str],  # by a point's first trial
    always: Collection[int],  # the first trials of points that are shown however they rank
) -> None:
    keys = list(dict.fromkeys(key for point in points for key in point.values if key != PHASE))
    percent = {
        f"{stage.planned.name}.{name}"
        for stage in state.stages()
        for name in state.attempt_of(stage).findings.percent
    }
    most = _MOST_POINTS if form == "table" else len(points)
    shown = [each for at, each in enumerate(points) if at < most or each.trials[0] in always]
    rows = [
        [
            trial_range(point.trials),
            *(_value(point.values.get(key)) for key in keys),
            *(score(point, name, name in percent) for name in metrics),
            remarks.get(point.trials[0]) or _remark(point),
        ]
        for point in shown
    ]
    columns = ["trial", *map(_short, keys), *metrics, *[""] * any(row[-1] for row in rows)]
    print_table(form, columns, [row[: len(columns)] for row in rows], title)
    if len(shown) < len(points):
        print_note(form, f"... and {len(points) - len(shown)} more")


def trial_range(numbers: Sequence[int]) -> str:
    return str(numbers[0]) if len(numbers) == 1 else f"{numbers[0]}-{numbers[-1]}"


def _short(key: str) -> str:
    return key.removeprefix("vars.").removeprefix("stages.").replace(".with.", ".")


def _value(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def score(point: Standing, metric: str, percent: bool) -> str:
    found = [each for each in (point.mean(metric), point.spread(metric)) if each is not None]
    return " ± ".join(text.number(each, percent=percent) for each in found)


def _remark(point: Standing) -> str:
    unfinished = Counter(status for status in point.statuses if status != "done")
    return text.tally(unfinished.elements()) if len(point.trials) > 1 else "".join(unfinished)
