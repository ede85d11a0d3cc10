"""What the driver and its workers send each other."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from retentia.orchestration.planning.files import InputFile
from retentia.orchestration.redaction import Secret
from retentia.orchestration.store.events import Logged
from retentia.orchestration.store.manifest import Manifest


@dataclass(frozen=True)
class Grant:
    """The resources that a step gets on this cluster."""

    cpu: float
    gpu: float
    device: str
    workers: int = 1  # each of which gets all of the above

    @property
    def threads(self) -> int:
        return max(1, int(self.cpu))


@dataclass(frozen=True)
class Task:
    """One attempt at a step."""

    attempt: str
    run_id: str
    key: str
    target: str
    store: str
    snapshot: Manifest  # the run's code
    code: Mapping[str, str]
    driver_folder: str  # Ray puts it on the import path, where it would offer code outside the key
    values: bytes  # the options, pickled: their classes can be imported only from the snapshot
    keyed: Mapping[str, Any]  # without secrets
    secrets: Mapping[str, Secret]  # those that the spec gave, which the worker cannot tell as such
    files: Mapping[Path, tuple[InputFile, Manifest | None]]  # with the copy of a small one
    needs: Mapping[str, list[Manifest]]
    digests: list[str]  # of the inputs
    grant: Grant
    rerun: bool
    timed: bool  # the driver must hear of its start, even if it never lets another thread run
    names: Mapping[str, list[str]]  # of the files in each option
    libraries: list[str]  # the installed packages in the snapshot
    pins: list[tuple[str, str, str]]  # see `HubPins`
    doubtful: tuple[Manifest, ...] = ()  # with these it runs nothing, and gives the one that holds
    retire: bool = False  # the process ends with the task

    def attempt_of(self, rank: int) -> str:
        """Workers other than the first write under a name of their own, and publish nothing."""
        return f"{self.attempt}-{rank}" if rank else self.attempt


@dataclass(frozen=True)
class Delivery:
    """A batch from a running attempt. The first one also says that it has started."""

    host: str
    node: str  # Ray's id for it
    batch: Logged


@dataclass(frozen=True)
class Outcome:
    """How an attempt ended: with a manifest, or with an error."""

    attempt: str
    manifest: Manifest | None = None
    error: str | None = None
    seconds: float | None = None
    host: str | None = None
    undelivered: tuple[Logged, ...] = ()
    died: bool = False  # its worker or machine did, so the stage may not be to blame
    log: str = ""  # of a worker other than the first, where that one failed
    needs_new_process: bool = False  # what earlier stages left in this one is in the way
