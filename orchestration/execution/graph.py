"""The work of a run, shared between the stages of its trials, and what each stage's state is."""

import time
from collections import deque
from dataclasses import dataclass, field

from retentia.orchestration.execution.journal import Journal
from retentia.orchestration.planning.steps import Step, Trial
from retentia.orchestration.spec.yaml_text import dump
from retentia.orchestration.store.events import (
    PlannedStage,
    RunStatus,
    StageChanged,
    StageStatus,
    TrialFinished,
    TrialPlanned,
)
from retentia.orchestration.store.manifest import Manifest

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
    seconds: float | None = None
    host: str | None = None
    error: str | None = None

    @property
    def ended(self) -> bool:
        return self.status not in ("pending", "running")


class Graph:
    def __init__(self, journal: Journal) -> None:
        self.ready: deque[Work] = deque()  # whose inputs are all there
        self._journal = journal
        self._work: dict[str, Work] = {}  # by the step's identity
        self._open: dict[int, dict[str, Work]] = {}  # each unfinished trial's unfinished stages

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
                    pending.append((dependent, "cancelled" if status == "cancelled" else "skipped"))
                    continue
                dependent.missing -= 1
                if not dependent.missing:
                    self.ready.append(dependent)

    def unfinished(self) -> list[Work]:
        return [work for work in self._work.values() if not work.ended]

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
        self._journal.emit(
            StageChanged(
                time=time.time(),
                trial=trial,
                stage=stage,
                status=status,
                attempt=work.attempt,
                attempts=0 if status == "cached" else work.attempts,
                seconds=work.seconds,
                node=work.host,
                error=work.error,
            )
        )
        if work.ended:
            del self._open[trial][stage]
            if not self._open[trial]:
                self._finish(trial)

    def _finish(self, trial: int) -> None:
        del self._open[trial]
        found = {stage.now.status for stage in self._journal.state.trials[trial].stages.values()}
        status: RunStatus = "failed" if found & {"failed", "skipped"} else "done"
        status = "cancelled" if status == "done" and "cancelled" in found else status
        self._journal.emit(TrialFinished(time=time.time(), trial=trial, status=status))


def _blame(source: Work) -> str | None:
    return f"'{source.step.name}' failed" if source.status == "failed" else source.error


def _planned(number: int, trial: Trial) -> TrialPlanned:
    return TrialPlanned(
        time=time.time(),
        trial=number,
        overrides=dict(trial.overrides),
        swept=dict(trial.swept),
        spec=dump(dict(trial.spec.resolved)),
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
    )
