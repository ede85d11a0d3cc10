"""One run, from its planned trials to its last record."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Protocol

from retentia.orchestration.environment import git_commit
from retentia.orchestration.errors import UsageError
from retentia.orchestration.execution.journal import Journal
from retentia.orchestration.execution.launcher import Launcher
from retentia.orchestration.execution.scheduler import Scheduler
from retentia.orchestration.planning.forecast import Forecast
from retentia.orchestration.planning.planner import Planner
from retentia.orchestration.planning.steps import Trial
from retentia.orchestration.records.recorder import Recorder
from retentia.orchestration.spec.yaml_text import dump
from retentia.orchestration.store.events import Event, RunFinished, RunInfo, RunStatus
from retentia.orchestration.store.runs import new_run_id
from retentia.orchestration.store.state import RunState
from retentia.orchestration.workspace import Workspace

_TICK_SECONDS = 0.2


class Display(Protocol):
    def say(self, text: str) -> None: ...

    def notice(self, state: RunState, event: Event) -> None: ...

    def refresh(self, state: RunState) -> None: ...


def drive(
    workspace: Workspace, planner: Planner, trials: Sequence[Trial], display: Display
) -> RunState:
    """Run trials as one graph. Whatever can be refused is refused before the run exists."""
    forecast = Forecast(workspace.outputs)
    forecast.add(trials)
    for message in forecast.unavailable_models():
        raise UsageError(message)
    workspace.storage.prepare()
    spec = trials[0].spec
    info = RunInfo(
        run_id=new_run_id(),
        name=spec.name,
        spec=dump(dict(spec.resolved)),
        source=str(spec.document.file.absolute()),
        git_commit=git_commit(spec.document.folder),
        started_at=time.time(),
    )
    sources = partial(planner.code.snapshot, spec.document.folder)
    with (
        # Ray prints its remarks to stdout, which is for data.
        (workspace.private / "ray.log").open("a", buffering=1) as remarks,
        contextlib.redirect_stdout(remarks),
        contextlib.closing(Recorder(workspace, display.say)) as recorder,
        contextlib.closing(
            Launcher(workspace.outputs, sources, info.run_id, display.say)
        ) as launcher,
    ):
        launcher.prepare(forecast.to_run.values())
        with contextlib.closing(Journal(workspace.runs, info, display.notice)) as journal:
            recorder.follow(info)
            _schedule(Scheduler(workspace.outputs, journal, launcher), journal, trials, display)
    return journal.state


def _schedule(
    scheduler: Scheduler, journal: Journal, trials: Sequence[Trial], display: Display
) -> None:
    status: RunStatus = "failed"
    with _catching_interrupts() as interrupted:
        try:
            for trial in trials:
                scheduler.graph.add(trial)
            journal.flush()  # no output is published for a stage that the run does not know of
            while scheduler.graph.busy and not interrupted.is_set():
                scheduler.advance(_TICK_SECONDS)
                display.refresh(journal.state)
            if interrupted.is_set():
                status = "cancelled"
            elif all(trial.status != "failed" for trial in journal.state.trials.values()):
                status = "done"
        finally:
            scheduler.cancel()
            journal.emit(RunFinished(time=time.time(), status=status))


@contextlib.contextmanager
def _catching_interrupts() -> Iterator[threading.Event]:
    """Turn Ctrl-C and its like into a flag, so that none lands between two events."""
    interrupted = threading.Event()
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    before = [signal.signal(number, lambda *_: interrupted.set()) for number in numbers]
    try:
        yield interrupted
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
