"""Runs in the store.

runs/<run>/run.json
runs/<run>/cancel                  asks its driver to stop
runs/<run>/events/<number>.jsonl   never changed once written
heartbeats/<run>                   removed when its driver ends
"""

import contextlib
import re
import uuid
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from retentia.orchestration.errors import UsageError, suggest
from retentia.orchestration.store.damage import read_lines, read_record, report_damage
from retentia.orchestration.store.events import Event, LostRunInfo, RunInfo, decode_event
from retentia.orchestration.store.heartbeat import Heartbeat
from retentia.orchestration.store.outputs import Outputs
from retentia.orchestration.store.settling import settle
from retentia.orchestration.store.state import RunState
from retentia.orchestration.store.storage import Storage

_BATCH = re.compile(r"[0-9]{8}\.jsonl")


def new_run_id() -> str:
    """An id that sorts by time of creation."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"[:-3] + uuid.uuid4().hex[:4]


def _time_of(run_id: str) -> float:
    with contextlib.suppress(ValueError):
        return datetime.strptime(run_id[:15], "%Y%m%d-%H%M%S").replace(tzinfo=UTC).timestamp()
    return 0


def fits(written: str, run_id: str) -> bool:
    return run_id.startswith(written) or run_id.endswith(written)


def choose_run(written: str, known: Sequence[str]) -> str:
    """The one id among `known`, newest first, that `written` starts or ends."""
    found = [run_id for run_id in known if fits(written, run_id)]
    if len(found) > 1:
        raise UsageError(
            f"'{written}' fits {len(found)} runs, such as {found[0]}. Give more of it."
        )
    if not found:
        raise _no_such_run(written, known)
    return found[0]


def _no_such_run(written: str, known: Sequence[str]) -> UsageError:
    return UsageError(f"There is no run '{written}'. {suggest(written, ['last', *known[:5]])}")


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
        """The run that a user means: `last`, an id, or a start or end of just one id."""
        if run == "last":
            if info := next(self.newest_first(), None):
                return info
            raise UsageError("This workspace has no runs yet. Try: retentia run teach-facts")
        known = self.storage.list("runs")[::-1]
        if info := self.info(choose_run(run, known)):
            return info
        raise _no_such_run(run, known)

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
        storage, events = self._runs.storage, []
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


def _batch_name(run_id: str, number: int) -> str:
    return f"runs/{run_id}/events/{number:08}.jsonl"
