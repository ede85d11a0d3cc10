"""Progress on stderr: a live table on a terminal, plain lines in a pipe."""

import sys
import time

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from retentia.orchestration.cli import text
from retentia.orchestration.store.events import (
    Event,
    Logged,
    Progress,
    RunFinished,
    StageChanged,
)
from retentia.orchestration.store.state import RunState, StageState

_FRAME_SECONDS = 0.2
_LINE_SECONDS = 10.0


def describe_progress(progress: Progress) -> str:
    words = f"{progress.done}/{progress.total} {progress.unit}"
    if not progress.rate:
        return words
    left = text.duration(max(0, progress.total - progress.done) / progress.rate)
    return f"{words}, {text.number(float(f'{progress.rate:.3g}'))}/s, {left} left"


def stage_label(change: StageChanged, state: RunState) -> str:
    swept = state.trials[change.trial].planned.swept
    return f"{change.trial}/{change.stage}" if swept else change.stage


class PlainProgress:
    def __init__(self) -> None:
        self._running: dict[str, tuple[str, float]] = {}  # attempt -> label, time of last line

    def say(self, line: str) -> None:
        print(text.printable(line), file=sys.stderr, flush=True)

    def notice(self, state: RunState, event: Event) -> None:
        now = time.monotonic()
        if isinstance(event, StageChanged):
            label = stage_label(event, state)
            if event.status == "running" and event.attempt:
                self._running.setdefault(event.attempt, (label, now))
            self.say(f"{label}: {_describe_change(event)}")
        elif isinstance(event, Logged) and event.progress and event.attempt in self._running:
            label, said = self._running[event.attempt]
            if now - said >= _LINE_SECONDS:
                self._running[event.attempt] = (label, now)
                latest = text.metrics(state.attempts[event.attempt].findings)
                self.say(f"{label}: {describe_progress(event.progress)}  {latest}".rstrip())

    def refresh(self, state: RunState) -> None:
        pass


class LiveProgress:
    def __init__(self) -> None:
        self._console = text.console(stderr=True)
        self._live = Live(
            console=self._console, auto_refresh=False, transient=True, redirect_stdout=False
        )
        self._drawn = 0.0

    def say(self, line: str) -> None:
        self._console.print(text.plain(line, "dim"))

    def notice(self, state: RunState, event: Event) -> None:
        if isinstance(event, RunFinished):
            self._live.stop()
        elif isinstance(event, StageChanged) and event.status in ("pending", "failed"):
            self.say(f"{stage_label(event, state)}: {_describe_change(event)}")

    def refresh(self, state: RunState) -> None:
        if time.monotonic() - self._drawn >= _FRAME_SECONDS:
            self._drawn = time.monotonic()
            self._live.start()
            self._live.update(self._frame(state), refresh=True)

    def _frame(self, state: RunState) -> RenderableType:
        stages = list(state.stages())
        tally = text.tally(stage.now.status for stage in stages)
        room = max(1, self._console.height - 3)
        if len(stages) > room:
            running = {s.now.attempt: s for s in reversed(stages) if s.now.status == "running"}
            stages = list(running.values())[::-1][:room]
        grid = Table.grid(padding=(0, 2))
        for _ in range(5):
            grid.add_column(no_wrap=True)
        for stage in stages:
            grid.add_row(*_row(state, stage))
        return Group(text.plain(f"{state.info.name}: {tally}", "bold"), grid)


def _row(state: RunState, stage: StageState) -> list[RenderableType]:
    now, attempt = stage.now, state.attempt_of(stage)
    running = now.status == "running"
    seconds = time.time() - now.time if running else now.seconds
    bar: RenderableType = ""
    words = text.metrics(attempt.findings)
    if running and attempt.progress:
        bar = ProgressBar(attempt.progress.total, attempt.progress.done, width=12)
        words = f"{describe_progress(attempt.progress)}  {text.metrics(attempt.findings, 1)}"
    label = text.plain(stage_label(now, state))
    return [label, text.status(now.status), text.duration(seconds), bar, text.plain(words)]


def _describe_change(change: StageChanged) -> str:
    if change.status == "pending":
        return f"attempt {change.attempts} failed, trying again: {change.error}"
    if change.status == "done":
        return f"done in {text.duration(change.seconds)}"
    return change.status  # the summary gives a failure's cause, once
