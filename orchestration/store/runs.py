"""Runs in the store.

runs/<run>/run.json
runs/<run>/heartbeat
runs/<run>/events/<number>.jsonl   never changed once written
"""

import time
import uuid
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from retentia.orchestration.errors import UsageError, suggest
from retentia.orchestration.store.events import Event, RunInfo, decode_events
from retentia.orchestration.store.state import RunState
from retentia.orchestration.store.storage import Storage

HEARTBEAT_SECONDS = 5.0
_SILENT_SECONDS = 60.0  # after which a driver counts as gone


def new_run_id() -> str:
    """An id that sorts by time of creation."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"[:-3] + uuid.uuid4().hex[:4]


class Runs:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage

    def create(self, info: RunInfo) -> None:
        self.beat(info.run_id)
        self.storage.write(f"runs/{info.run_id}/run.json", info.encode())

    def beat(self, run_id: str) -> None:
        self.storage.write(f"runs/{run_id}/heartbeat", repr(time.time()).encode())

    def is_alive(self, run_id: str) -> bool:
        beat = self.storage.read(f"runs/{run_id}/heartbeat")
        return beat is not None and time.time() - float(beat) < _SILENT_SECONDS

    def append(self, run_id: str, number: int, events: Sequence[Event]) -> None:
        data = b"\n".join(event.encode() for event in events)
        self.storage.write(_batch_name(run_id, number), data)

    def batches(self, run_id: str, start: int = 0) -> Iterator[list[Event]]:
        while (data := self.storage.read(_batch_name(run_id, start))) is not None:
            yield decode_events(data)
            start += 1

    def info(self, run_id: str) -> RunInfo | None:
        data = self.storage.read(f"runs/{run_id}/run.json")
        return None if data is None else RunInfo.model_validate_json(data)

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
        found = [run_id for run_id in known if run_id.startswith(run) or run_id.endswith(run)]
        if len(found) > 1:
            raise UsageError(
                f"'{run}' fits {len(found)} runs, such as {found[0]}. Give more of it."
            )
        if found and (info := self.info(found[0])):
            return info
        raise UsageError(f"There is no run '{run}'. {suggest(run, ['last', *known[:5]])}")

    def state(self, info: RunInfo) -> RunState:
        alive = self.is_alive(info.run_id)
        state = RunState(info)
        for batch in self.batches(info.run_id):
            for event in batch:
                state.apply(event)
        if state.status == "running" and not alive:
            state.status = "interrupted"
        return state


def _batch_name(run_id: str, number: int) -> str:
    return f"runs/{run_id}/events/{number:08}.jsonl"
