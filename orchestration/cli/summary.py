"""What a run came to."""

import shlex
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from rich.console import Console

from retentia.orchestration.cli import text
from retentia.orchestration.cli.leaderboard import print_leaderboard
from retentia.orchestration.cli.progress import describe_progress, stage_label
from retentia.orchestration.store.events import StageChanged
from retentia.orchestration.store.state import RunState, StageState, TrialState
from retentia.orchestration.workspace import Workspace

_MOST_ROWS = 40


def print_summary(state: RunState, workspace: Workspace) -> None:
    out = text.console()
    info = state.info
    took = f" in {text.duration(state.finished_at - info.started_at)}" if state.finished_at else ""
    out.print(text.plain(f"{info.name}: {state.status}{took} (run {info.run_id})", "bold"))
    if info.sweep:
        print_leaderboard(out, state)
        _print_notes(out, state, state.stages())
    elif state.trials:
        _print_trial(out, state, state.trials[0])
    if query := _suggested_query(state):
        out.print()
        out.print("Try:")
        out.print(text.plain(f"  {command_line(workspace, 'sql')} {query}"), soft_wrap=True)
    _print_failures(state, workspace)


def _print_trial(out: Console, state: RunState, trial: TrialState) -> None:
    stages = list(trial.stages.values())
    out.print()
    if len(stages) > _MOST_ROWS:
        out.print(text.tally(stage.now.status for stage in stages))
    else:
        rows = (_stage_row(state, stage) for stage in stages)
        out.print(text.table(["stage", "status", "time", "results"], rows))
    _print_notes(out, state, stages)
    for stage in stages:
        for table in state.attempt_of(stage).findings.tables:
            columns = list(dict.fromkeys(name for row in table.rows for name in row))
            out.print()
            out.print(text.plain(table.title, "bold"))
            out.print(text.table(columns, ([r.get(c, "") for c in columns] for r in table.rows)))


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
