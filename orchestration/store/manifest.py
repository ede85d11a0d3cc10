"""What the store knows about one output."""

from typing import Any

from pydantic import BaseModel, ConfigDict

UNSTEADY = "unsteady"  # the state of a read that changed while the stage ran, which nothing equals


class Stored(BaseModel):
    """A stored record. Fields may be added, with defaults; none may change or go."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants", defer_build=True)

    def encode(self) -> bytes:
        return self.model_dump_json().encode()


class Link(Stored):
    """A reference to a path in the output of an attempt."""

    attempt: str
    path: str


class Table(Stored):
    title: str
    rows: list[dict[str, str]]


class Findings(Stored):
    """What a stage has to say once it has ended."""

    metrics: dict[str, float] = {}  # the last value of each, in the order first logged
    percent: list[str] = []  # the metrics that are fractions
    notes: list[str] = []
    tables: list[Table] = []


class Provenance(Stored):
    """How a stage's output came about."""

    target: str  # module:function
    options: dict[str, Any]  # as they entered the key
    code: dict[str, str]  # module -> digest
    needs: dict[str, list[str]]  # input -> keys
    started_at: float
    seconds: float
    host: str
    hardware: dict[str, str]
    versions: dict[str, str]
    batches: int  # how many batches of records lie beside the output
    parts: list[str]  # the attempts of the parts and snapshots that it used
    findings: Findings


class Manifest(Stored):
    key: str
    attempt: str
    run_id: str  # the run that made it
    inputs: list[str]  # the digests of what it was made from
    digest: str
    files: dict[str, tuple[int, str]]  # path -> size, digest
    folders: list[str] = []  # the empty ones
    executables: list[str] = []
    links: dict[str, Link] = {}
    published_at: float
    provenance: Provenance | None = None  # None for parts and snapshots
    # The state of all else that it was made from, such as `file:prompt.txt`. None where not known.
    reads: dict[str, str] | None = None

    def linked_attempts(self) -> set[str]:
        return {link.attempt for link in self.links.values()} - {self.attempt}
