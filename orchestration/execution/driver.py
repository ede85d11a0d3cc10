"""One run, from its planned trials to its last record."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from retentia.orchestration.environment import installed_packages
from retentia.orchestration.errors import UsageError
from retentia.orchestration.execution.graph import Campaign
from retentia.orchestration.execution.journal import Journal
from retentia.orchestration.execution.launcher import Launcher
from retentia.orchestration.execution.scheduler import Scheduler
from retentia.orchestration.planning.forecast import Forecast
from retentia.orchestration.planning.planner import Planner
from retentia.orchestration.records.recorder import Recorder
from retentia.orchestration.redaction import SECRETS
from retentia.orchestration.store import leases
from retentia.orchestration.store.events import (
    Event,
    RunFinished,
    RunInfo,
    RunStatus,
    StageChanged,
    TrialFinished,
)
from retentia.orchestration.store.leases import Leases
from retentia.orchestration.store.state import RunState
from retentia.orchestration.workspace import Workspace

_TICK_SECONDS = 0.2


class Display(Protocol):
    def say(self, text: str) -> None: ...

    def notice(self, state: RunState, event: Event) -> None: ...

    def refresh(self, state: RunState) -> None: ...


@dataclass(frozen=True)
class Conditions:
    """How a run is carried out."""

    run_id: str
    git_commit: str | None
    address: str | None = None  # None starts a local Ray
    fail_fast: bool = False
    records: bool = True  # False in a job, whose workspace nobody will look at
    tags: Sequence[str] = ()


def drive(
    workspace: Workspace,
    planner: Planner,
    campaign: Campaign,
    conditions: Conditions,
    display: Display,
) -> RunState:
    """Run trials as one graph. Whatever can be refused is refused before the run exists."""
    started_at, run_id = time.time(), conditions.run_id
    trials, address = [*campaign.opening, *campaign.foreseen], conditions.address
    forecast = Forecast.of(workspace.outputs, trials, remote=address is not None)
    forecast.require_models()
    workspace.prepare()
    spec = (campaign.opening or campaign.foreseen)[0].spec
    info = RunInfo(
        run_id=run_id,
        name=SECRETS.hide_in({"name": spec.name})["name"],
        spec=campaign.spec_text(),
        source=str(spec.document.folder / spec.document.file.name),
        git_commit=conditions.git_commit,
        started_at=started_at,
        sweep=campaign.info,
        packages=installed_packages(),
    )
    project = spec.document.modules
    launcher = Launcher(workspace.outputs, planner, project, run_id, address, display.say)
    with contextlib.ExitStack() as stack:
        # Ray prints its remarks to stdout, which is for data.
        remarks = stack.enter_context((workspace.private / "ray.log").open("a", buffering=1))
        stack.enter_context(contextlib.redirect_stdout(remarks))
        recorder = Recorder(workspace, display.say) if conditions.records else None
        if recorder:
            stack.callback(recorder.close)
        stack.enter_context(leases.running(workspace.runs, run_id))
        stack.callback(launcher.close)
        launcher.keep_inputs(step for _, step in forecast.to_run.values())
        launcher.check_hardware(forecast.to_run.values())
        if recorder:
            recorder.follow(info)
        journal = Journal(workspace.runs, info, display.notice)
        stack.callback(journal.close)
        submitted = workspace.runs.tags(run_id).get(run_id, [])  # a job is tagged before it runs
        for name in [*conditions.tags, *submitted]:
            for earlier in workspace.runs.resumed_by(info, name):
                workspace.runs.untag(earlier.run_id, name)
                display.say(f"The tag '{name}' moves here from the unfinished {earlier.run_id}.")
                if recorder:
                    recorder.follow(earlier)
            if remark := workspace.runs.tag(run_id, name):
                display.say(remark)
        scheduler = Scheduler(workspace.outputs, Leases(workspace.runs, run_id), journal, launcher)
        _schedule(scheduler, journal, campaign, conditions, display)
    return journal.state


def _schedule(
    scheduler: Scheduler,
    journal: Journal,
    campaign: Campaign,
    conditions: Conditions,
    display: Display,
) -> None:
    status: RunStatus = "failed"
    error = None
    with _catching_interrupts(journal.cancelled):
        try:
            for trial in campaign.opening:
                scheduler.graph.add(trial)
            status = _run_to_the_end(scheduler, journal, campaign, conditions, display)
        except (UsageError, OSError) as failure:
            error = SECRETS.hide(str(failure))
        finally:
            scheduler.close()
            journal.emit(RunFinished(time=time.time(), status=status, error=error))


def _run_to_the_end(
    scheduler: Scheduler,
    journal: Journal,
    campaign: Campaign,
    conditions: Conditions,
    display: Display,
) -> RunStatus:
    state, flushed = journal.state, 0
    while not journal.cancelled.is_set():
        news = journal.take_news()
        failed = any(
            isinstance(e, StageChanged | TrialFinished) and e.status == "failed" for e in news
        )
        if failed and conditions.fail_fast:
            return "failed"
        campaign.steer(scheduler.graph, state, news)
        if flushed < len(state.trials):
            journal.flush()  # so that no output is published for a stage the run does not know of
            flushed = len(state.trials)
        if scheduler.graph.busy:
            scheduler.advance(_TICK_SECONDS)
            display.refresh(state)
        elif not journal.has_news:
            return "failed" if any(t.status == "failed" for t in state.trials.values()) else "done"
    return "cancelled"


@contextlib.contextmanager
def _catching_interrupts(interrupted: threading.Event) -> Iterator[None]:
    """Turn Ctrl-C and its like into a flag, so that none lands between two events."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    before = [signal.signal(number, lambda *_: interrupted.set()) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
