"""The work of a run, shared between the stages of its trials, and what each stage's state is."""

import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from retentia.orchestration.execution.journal import Journal
from retentia.orchestration.planning.steps import Step, Trial
from retentia.orchestration.redaction import SECRETS
from retentia.orchestration.store.events import (
    Event,
    PlannedStage,
    RunStatus,
    StageChanged,
    StageStatus,
    SweepInfo,
    TrialFinished,
    TrialPlanned,
)
from retentia.orchestration.store.manifest import Manifest
from retentia.orchestration.store.state import RunState

Claim = tuple[int, str]  # a trial's number, and a stage's name in it


@dataclass(eq=False)
class Work:
    """One output to find or compute, for every stage that claims it."""

    trial: Trial
    step: Step
    inputs: dict[str, "list[Work]"] = field(repr=False)
    claims: dict[Claim, None] = field(default_factory=dict)  # in order of arrival
    dependents: "list[Work]" = field(default_factory=list, repr=False)
    missing: int = 0  # inputs that have no output yet
    status: StageStatus = "pending"
    manifest: Manifest | None = None
    attempt: str | None = None
    attempts: int = 0
    deaths: int = 0  # the attempts whose worker died
    deadly_nodes: set[str] = field(default_factory=set)
    asked: bool = False  # whether a worker has judged the stored outputs, and found none that holds
    seconds: float | None = None
    host: str | None = None
    error: str | None = None

    @property
    def ended(self) -> bool:
        return self.status not in ("pending", "running")

    def input_manifests(self) -> dict[str, list[Manifest]]:
        return {
            name: [source.manifest for source in self.inputs[name] if source.manifest]
            for name in sorted(self.inputs)
        }


class Graph:
    def __init__(self, journal: Journal) -> None:
        self.ready: deque[Work] = deque()  # whose inputs are all there
        self._journal = journal
        self._work: dict[str, Work] = {}  # by the step's identity
        self._open: dict[int, dict[str, Work]] = {}  # each unfinished trial's unfinished stages
        self._abandoned = False

    @property
    def busy(self) -> bool:
        return bool(self._open)

    def add(self, trial: Trial) -> int:
        """Add a trial, and return its number."""
        number = len(self._journal.state.trials)
        self._journal.emit(_planned(number, trial))
        self._open[number] = {name: self._work_for(trial, s) for name, s in trial.steps.items()}
        for name, work in list(self._open[number].items()):
            work.claims[number, name] = None
            if work.status != "pending":
                self._report(work, (number, name), computed=False)
        return number

    def add_refused(self, swept: Mapping[str, object], error: str) -> int:
        """Record a trial whose values the spec's stages do not accept."""
        number, now, shown = len(self._journal.state.trials), time.time(), SECRETS.hide_in(swept)
        emit = self._journal.emit
        emit(TrialPlanned(time=now, trial=number, overrides=shown, swept=shown, spec="", stages=[]))
        emit(TrialFinished(time=now, trial=number, status="failed", error=SECRETS.hide(error)))
        return number

    def drop(self, trial: int, status: RunStatus) -> None:
        """End a trial by withdrawing its claims. Work that no trial claims any more is stopped."""
        if trial not in self._open:
            return
        for name, work in self._open.pop(trial).items():
            del work.claims[trial, name]
            # An attempt that goes on is another trial's from here, and so are its metrics.
            shown = replace(work, attempt=None, attempts=0) if work.claims else work
            self._journal.emit(_changed(shown, (trial, name), "cancelled"))
            if not work.claims:
                work.status, self._abandoned = "cancelled", True
                del self._work[work.step.identity]  # so that a later trial starts it anew
        self._finish(trial, status)

    def drop_all(self) -> None:
        for trial in list(self._open):
            self.drop(trial, "cancelled")

    def take_abandoned(self) -> bool:
        """Whether any work has lost its last claim since the last call."""
        abandoned, self._abandoned = self._abandoned, False
        return abandoned

    def change(self, work: Work, status: StageStatus) -> None:
        """Move work to a new status, and with it what depends on it."""
        pending = deque([(work, status)])
        while pending:
            work, status = pending.popleft()
            if work.ended:
                continue
            work.status = status
            for order, claim in enumerate(list(work.claims)):
                self._report(work, claim, computed=order == 0)
            if status in ("pending", "running"):
                return
            for dependent in work.dependents:
                if work.manifest is None:
                    dependent.error = dependent.error or _blame(work)
                    pending.append((dependent, "skipped"))
                    continue
                dependent.missing -= 1
                if not dependent.missing:
                    self.ready.append(dependent)

    def _work_for(self, trial: Trial, step: Step) -> Work:
        if known := self._work.get(step.identity):
            if step.rerun and not known.attempts and not known.ended:
                known.step = step
            return known
        needs = {} if step.pinned else step.needs
        inputs = {name: [self._work[s.identity] for s in steps] for name, steps in needs.items()}
        self._work[step.identity] = work = Work(trial, step, inputs)
        for source in {source for sources in inputs.values() for source in sources}:
            if not source.ended:
                source.dependents.append(work)
                work.missing += 1
            elif source.manifest is None:
                work.status, work.error = "skipped", _blame(source)
        if not work.missing and not work.ended:
            self.ready.append(work)
        return work

    def _report(self, work: Work, claim: Claim, *, computed: bool) -> None:
        """Of the stages that share an output, one shows it as done and the rest as cached."""
        trial, stage = claim
        status = "cached" if work.status == "done" and not computed else work.status
        self._journal.emit(_changed(work, claim, status))
        if work.ended:
            del self._open[trial][stage]
            if not self._open[trial]:
                del self._open[trial]
                self._finish(trial, "done")

    def _finish(self, trial: int, status: RunStatus) -> None:
        found = {stage.now.status for stage in self._journal.state.trials[trial].stages.values()}
        status = "failed" if found & {"failed", "skipped"} else status
        self._journal.emit(TrialFinished(time=time.time(), trial=trial, status=status))


def _changed(work: Work, claim: Claim, status: StageStatus) -> StageChanged:
    return StageChanged(
        time=time.time(),
        trial=claim[0],
        stage=claim[1],
        status=status,
        attempt=work.attempt,
        attempts=0 if status == "cached" else work.attempts,
        seconds=work.seconds,
        node=work.host,
        error=work.error,
    )


def _blame(source: Work) -> str | None:
    return f"'{source.step.name}' failed" if source.status == "failed" else source.error


def _planned(number: int, trial: Trial) -> TrialPlanned:
    return TrialPlanned(
        time=time.time(),
        trial=number,
        overrides=SECRETS.hide_in(trial.overrides),
        swept=SECRETS.hide_in(trial.swept),
        spec=trial.spec.text(),
        stages=[
            PlannedStage(
                name=name,
                uses=step.uses,
                key=step.key,
                recipe=step.recipe,
                params=step.options.shown(),
                reused_from=step.reused_from,
            )
            for name, step in trial.steps.items()
        ],
        left_out=trial.left_out(),
    )


class Campaign(Protocol):
    @property
    def opening(self) -> Sequence[Trial]:
        """The trials that the run starts with, numbered from 0."""

    @property
    def foreseen(self) -> Sequence[Trial]:
        """Samples of those that may follow, so that their mistakes and files are found early."""

    @property
    def info(self) -> SweepInfo | None: ...

    def spec_text(self) -> str:
        """The spec as the run records it."""

    def steer(self, graph: Graph, state: RunState, news: Sequence[Event]) -> None:
        """Add and drop trials. The run ends when none is open and there is no more news."""


class SingleTrial:
    foreseen = ()
    info = None

    def __init__(self, trial: Trial) -> None:
        self.opening = [trial]

    def spec_text(self) -> str:
        return self.opening[0].spec.text()

    def steer(self, graph: Graph, state: RunState, news: Sequence[Event]) -> None:
        pass
