"""Everything that happens in a run. DuckDB, MLflow and `status` are all made from these."""

from functools import cache
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from retentia.orchestration.store.manifest import Findings, Stored

StageStatus = Literal["pending", "running", "done", "cached", "failed", "skipped", "cancelled"]
RunStatus = Literal["running", "done", "failed", "cancelled", "interrupted", "pruned"]
Direction = Literal["max", "min"]
Point = tuple[str, int | None, float, float]  # name, step, value, time


class SweepInfo(Stored):
    """What is needed to rank a sweep's trials."""

    objectives: dict[str, Direction]  # by `stage.metric`
    seed_key: str | None
    widened: str | None = None  # the key whose best value is not to be at the grid's edge


class RunInfo(Stored):
    """What is known when a run starts."""

    run_id: str
    name: str
    spec: str  # resolved, as YAML
    source: str  # the spec's file
    git_commit: str | None
    started_at: float
    sweep: SweepInfo | None = None
    packages: dict[str, str] = {}  # the versions that the driver had installed


class LostRunInfo(RunInfo):
    """Stands in for a damaged `run.json`, so that the run's events and outputs stay in reach."""

    name: str = "(damaged)"
    spec: str = "{}"
    source: str = ""
    git_commit: str | None = None


class RemovedRun(Stored):
    """All that `rm` leaves of a run, so that every workspace of the store can drop its records."""

    run_id: str
    makers: list[str] = []  # the runs whose outputs it used, also through runs that are removed


class PlannedStage(Stored):
    name: str
    uses: str
    key: str
    recipe: str  # the key without the code, which `--reuse` matches
    params: dict[str, Any]
    reused_from: str | None = None  # the run whose output stands in


class TrialPlanned(Stored):
    kind: Literal["trial_planned"] = "trial_planned"
    time: float
    trial: int
    overrides: dict[str, Any]
    swept: dict[str, Any] = {}
    spec: str
    stages: list[PlannedStage]
    left_out: list[str] = []  # the spec's stages that no stage used


class StageChanged(Stored):
    """The whole new state of a stage in a trial."""

    kind: Literal["stage_changed"] = "stage_changed"
    time: float
    trial: int
    stage: str
    status: StageStatus
    attempt: str | None = None  # whose records it shows
    attempts: int = 0
    seconds: float | None = None
    node: str | None = None
    error: str | None = None


class Progress(Stored):
    done: int
    total: int
    unit: str
    rate: float | None  # per second


class Logged(Stored):
    """One of the numbered batches that an attempt sends while it runs."""

    kind: Literal["logged"] = "logged"
    attempt: str
    number: int
    points: list[Point] = []
    samples: list[str] = []  # each a JSON object
    text: str = ""  # what it printed
    progress: Progress | None = None
    parts: list[str] = []  # the attempts of the parts that it has begun to use


class Published(Stored):
    """An output that this run made, or found."""

    kind: Literal["published"] = "published"
    attempt: str
    run_id: str  # the run that made it
    output: str
    batches: int
    findings: Findings


class TrialFinished(Stored):
    kind: Literal["trial_finished"] = "trial_finished"
    time: float
    trial: int
    status: RunStatus
    error: str | None = None  # where the trial could not be planned


class RunFinished(Stored):
    kind: Literal["run_finished"] = "run_finished"
    time: float
    status: RunStatus
    error: str | None = None  # where no stage is to blame


Event = TrialPlanned | StageChanged | Logged | Published | TrialFinished | RunFinished


@cache
def _adapter() -> TypeAdapter[Event]:
    return TypeAdapter(Annotated[Event, Field(discriminator="kind")])


def decode_event(line: bytes) -> Event:
    return _adapter().validate_json(line)
