"""Runs in the store, and whether their drivers are still there.

runs/<run>/run.json
runs/<run>/cancel                  asks its driver to stop
runs/<run>/events/<number>.jsonl   never changed once written
heartbeats/<run>                   removed when its driver ends
tags/<run>.<digest of the tag>
removed/<run>

The events that a killed driver could not write are worked out from what the store holds. They are
never stored: a driver that was only suspended can go on.
"""

import contextlib
import os
import re
import socket
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import psutil
from pydantic import PositiveInt

from retentia.orchestration.digests import digest_value
from retentia.orchestration.errors import UsageError, suggest
from retentia.orchestration.store.events import (
    Event,
    LostRunInfo,
    RemovedRun,
    RunFinished,
    RunInfo,
    StageChanged,
    TrialFinished,
    decode_event,
)
from retentia.orchestration.store.manifest import Manifest, Stored
from retentia.orchestration.store.outputs import Outputs
from retentia.orchestration.store.state import RunState, StageState
from retentia.orchestration.store.storage import (
    RUN_ID,
    Storage,
    read_lines,
    read_record,
    report_damage,
)

HEARTBEAT_SECONDS = 5.0
_LONGEST_TAG = 100
_SHORT_ID = 7  # the characters after an id's last dash
_SILENT_SECONDS = 60.0  # after which a driver counts as gone; clocks must agree better than this


class Heartbeat(Stored):
    time: float
    machine: str
    process: PositiveInt

    @classmethod
    def now(cls) -> "Heartbeat":
        return cls(time=time.time(), machine=_machine(), process=os.getpid())

    def is_alive(self) -> bool:
        """On the driver's own machine its process tells, however long it has been silent."""
        if self.machine != _machine():
            return time.time() - self.time <= _SILENT_SECONDS
        try:
            process = psutil.Process(self.process)
            # A process that began after the last beat has only inherited the id.
            return process.status() != "zombie" and process.create_time() < self.time + 2
        except psutil.Error as error:
            return not isinstance(error, psutil.NoSuchProcess)


@cache
def _machine() -> str:
    """Names a space of process ids: containers may share a host name and have their own."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return socket.gethostname()


def settle(state: RunState, outputs: Outputs, last_seen: float) -> Iterator[Event]:
    """The caller applies each event to `state` before it takes the next."""
    if state.status != "running":
        return
    ended = max([last_seen, state.info.started_at, *(stage.now.time for stage in state.stages())])
    for number, trial in state.trials.items():
        for stage in trial.stages.values():
            if stage.now.status not in ("pending", "running"):
                continue
            if manifest := _made_by(state, stage, outputs):
                yield from _finished(state, stage.now, manifest, outputs)
            else:
                yield stage.now.model_copy(update={"status": "cancelled", "time": ended})
        if trial.status == "running":
            whole = all(stage.succeeded for stage in trial.stages.values())
            yield TrialFinished(time=ended, trial=number, status="done" if whole else "interrupted")
    yield RunFinished(time=ended, status="interrupted")


def _made_by(state: RunState, stage: StageState, outputs: Outputs) -> Manifest | None:
    for _, manifest in outputs.generations(stage.planned.key):
        if manifest.run_id == state.info.run_id:
            return manifest
    return None


def _finished(
    state: RunState, now: StageChanged, manifest: Manifest, outputs: Outputs
) -> Iterator[Event]:
    made, attempt = manifest.provenance, manifest.attempt
    assert made is not None
    known = state.attempts.get(attempt)
    change = {"attempt": attempt, "node": made.host, "error": None, "time": manifest.published_at}
    if known and known.published:  # another of the run's stages shares it
        change |= {"status": "cached", "attempts": 0}
    else:
        change["attempts"] = now.attempts + (now.attempt != attempt)
        yield now.model_copy(update=change | {"status": "running", "time": made.started_at})
        yield from outputs.records(attempt)[known.batches if known else 0 :]
        yield outputs.announce(manifest)
        change["status"] = "done"
    yield now.model_copy(update=change | {"seconds": made.seconds})


_BATCH = re.compile(r"[0-9]{8}\.jsonl")


def new_run_id() -> str:
    """An id that sorts by time of creation."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"[:-3] + uuid.uuid4().hex[:4]


def _time_of(run_id: str) -> float:
    with contextlib.suppress(ValueError):
        return datetime.strptime(run_id[:15], "%Y%m%d-%H%M%S").replace(tzinfo=UTC).timestamp()
    return 0


class _Tag(Stored):
    name: str


def check_tags(names: Iterable[str]) -> list[str]:
    """The names, once each is known to be good for a tag."""
    found = list(dict.fromkeys(names))
    for name in found:
        if name == "last" or RUN_ID.fullmatch(name):
            raise UsageError(f"'{name}' cannot be a tag, since it names a run already.")
        is_plain = name.isprintable() and name == name.strip() and not re.search("^-|/", name)
        if not (is_plain and 0 < len(name) <= _LONGEST_TAG):
            raise UsageError(
                f"{name!r:.120} cannot be a tag. Give one line of up to {_LONGEST_TAG} characters, "
                "without '/', a leading '-' or spaces around it."
            )
    return found


def meant_runs(written: str, known: Sequence[str], tags: Mapping[str, list[str]]) -> list[str]:
    """Those among `known` that have this tag, or whose id `written` starts or ends.

    A short tag, such as `a`, would often end an id by chance, so it counts as the tag alone.
    """
    tagged = {run_id for run_id in known if written in tags.get(run_id, ())}
    by_id = bool(written) and (not tagged or len(written) >= _SHORT_ID)
    return [
        run_id
        for run_id in known
        if run_id in tagged or (by_id and (run_id.startswith(written) or run_id.endswith(written)))
    ]


def choose_run(written: str, known: Sequence[str], tags: Mapping[str, list[str]]) -> str:
    """The one id among `known`, newest first, that `written` means."""
    found = meant_runs(written, known, tags)
    if not found:
        raise _no_such_run(written, known, tags)
    if len(found) == 1:
        return found[0]
    if any(written in tags.get(run_id, ()) for run_id in found):
        raise UsageError(
            f"The tag '{written}' fits {len(found)} runs: {', '.join(found[:5])}"
            f"{', ...' * (len(found) > 5)}. Give an id, or take the tag off the others with "
            "`retentia tag RUN NAME --remove`."
        )
    raise UsageError(f"'{written}' fits {len(found)} runs, such as {found[0]}. Give more of it.")


def _no_such_run(written: str, known: Sequence[str], tags: Mapping[str, list[str]]) -> UsageError:
    names = dict.fromkeys(name for run_id in known for name in tags.get(run_id, ()))
    hint = suggest(written, ["last", *names, *known[:5]])
    return UsageError(f"There is no run '{written}'. {hint}")


class Runs:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage

    def create(self, info: RunInfo) -> None:
        self.storage.write(f"runs/{info.run_id}/run.json", info.encode())

    def beat(self, run_id: str) -> None:
        self.storage.write(f"heartbeats/{run_id}", Heartbeat.now().encode())

    def heartbeat(self, run_id: str) -> Heartbeat | None:
        return read_record(self.storage, f"heartbeats/{run_id}", Heartbeat.model_validate_json)

    def is_alive(self, run_id: str) -> bool:
        beat = self.heartbeat(run_id)
        return beat is not None and beat.is_alive()

    def stop_beating(self, run_id: str) -> None:
        self.storage.remove(f"heartbeats/{run_id}")

    def alive(self) -> list[str]:
        return [name for name in self.storage.list("heartbeats") if self.is_alive(name)]

    def ask_to_cancel(self, run_id: str) -> None:
        self.storage.write(f"runs/{run_id}/cancel", b"cancel")

    def should_cancel(self, run_id: str) -> bool:
        return self.storage.read(f"runs/{run_id}/cancel") is not None

    def append(self, run_id: str, number: int, events: Sequence[Event]) -> None:
        data = b"\n".join(event.encode() for event in events)
        self.storage.write(_batch_name(run_id, number), data)

    def info(self, run_id: str) -> RunInfo | None:
        name = f"runs/{run_id}/run.json"
        if info := read_record(self.storage, name, RunInfo.model_validate_json):
            return info
        if {"run.json", "events"}.isdisjoint(self.storage.list(f"runs/{run_id}")):
            return None
        # A run that has begun just now is whole at a second look.
        if info := read_record(self.storage, name, RunInfo.model_validate_json):
            return info
        report_damage(f"{self.storage.location}/{name}")
        return LostRunInfo(run_id=run_id, started_at=_time_of(run_id))

    def newest_first(self) -> Iterator[RunInfo]:
        for run_id in reversed(self.storage.list("runs")):
            if info := self.info(run_id):
                yield info

    def find(self, run: str) -> RunInfo:
        """The run that a user means: `last`, a tag, an id, or a start or end of just one id."""
        if run == "last":
            if info := next(self.newest_first(), None):
                return info
            raise UsageError("This workspace has no runs yet. Try: retentia run teach-facts")
        known = self.storage.list("runs")[::-1]
        if info := self.info(choose_run(run, known, self.tags())):
            return info
        raise _no_such_run(run, known, {})

    def tag(self, run_id: str, name: str) -> str | None:
        """Returns a remark where other runs have the tag too."""
        self.storage.write(_tag_name(run_id, name), _Tag(name=name).encode())
        others = [x for x, names in self.tags().items() if name in names and x != run_id]
        if not others:
            return None
        return f"The tag '{name}' is also on run {others[-1]}, so it names no single run."

    def resumed_by(self, new: RunInfo, tag: str) -> list[RunInfo]:
        """The runs with this tag and the same spec that ended before they were done.

        A sweep of which only some trials failed has results of its own, and so is none of them.
        """

        def unfinished(state: RunState) -> bool:
            if state.status == "failed":
                return all(trial.status != "done" for trial in state.trials.values())
            return state.status not in ("running", "done")

        tagged = (self.info(run_id) for run_id, names in self.tags().items() if tag in names)
        same = (info for info in tagged if info and info.spec == new.spec)
        return [info for info in same if unfinished(self.state(info))]

    def untag(self, run_id: str, name: str) -> None:
        self.storage.remove(_tag_name(run_id, name))

    def tags(self, run_id: str | None = None) -> dict[str, list[str]]:
        """Those of each tagged run, or of one. A run whose tags are damaged has an empty list."""
        found: dict[str, list[str]] = {}
        for file in self.storage.list("tags"):
            if run_id in (None, owner := file.rpartition(".")[0]):
                tag = read_record(self.storage, f"tags/{file}", _Tag.model_validate_json)
                found[owner] = sorted(found.get(owner, []) + ([tag.name] if tag else []))
        return found

    def remove(self, removed: RemovedRun) -> None:
        """Its events and tags. Its outputs are the collection's business."""
        self.storage.write(f"removed/{removed.run_id}", removed.encode())
        for file in self.storage.list("tags"):
            if file.rpartition(".")[0] == removed.run_id:
                self.storage.remove(f"tags/{file}")
        self.storage.remove(f"runs/{removed.run_id}")

    def removed(self, run_id: str) -> RemovedRun | None:
        return read_record(self.storage, f"removed/{run_id}", RemovedRun.model_validate_json)

    def state(self, info: RunInfo) -> RunState:
        reader = RunReader(self, info)
        reader.read()
        return reader.state


class RunReader:
    """Follows a run. Where its driver is gone, it supplies the events that would have ended it."""

    def __init__(self, runs: Runs, info: RunInfo) -> None:
        self.state = RunState(info)
        self._runs = runs
        self._batches = 0
        if isinstance(info, LostRunInfo):
            self.state.damaged.append(f"runs/{info.run_id}/run.json")

    def read(self) -> list[Event]:
        """The events since the last call. `state` includes them."""
        events = self._stored()
        if self.state.status == "running" and not self._runs.is_alive(self.state.info.run_id):
            events += self._stored(self._count())  # it may have ended in between
            beat = self._runs.heartbeat(self.state.info.run_id)
            outputs = Outputs(self._runs.storage)
            for event in settle(self.state, outputs, beat.time if beat else 0):
                self.state.apply(event)
                events.append(event)
        return events

    def _stored(self, count: int = 0) -> list[Event]:
        """Up to the first batch that is not there, but past any gap among the first `count`."""
        storage = self._runs.storage
        events: list[Event] = []
        while True:
            name = _batch_name(self.state.info.run_id, self._batches)
            batch = read_lines(storage, name, decode_event)
            if batch is None and self._batches >= count:
                return events
            self._batches += 1
            found, whole = batch or ([], False)
            if not whole:
                report_damage(f"{storage.location}/{name}")
                self.state.damaged.append(name)
            for event in filter(self.state.knows, found):
                self.state.apply(event)
                events.append(event)

    def _count(self) -> int:
        names = self._runs.storage.list(f"runs/{self.state.info.run_id}/events")
        return max((int(name[:8]) + 1 for name in names if _BATCH.fullmatch(name)), default=0)


def _tag_name(run_id: str, name: str) -> str:
    return f"tags/{run_id}.{digest_value(name)}"


def _batch_name(run_id: str, number: int) -> str:
    return f"runs/{run_id}/events/{number:08}.jsonl"
