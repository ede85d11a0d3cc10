"""The driver's record of its run: each event updates the state, the display and the store."""

import contextlib
import threading
import time
from collections.abc import Callable

from retentia.orchestration.store.events import Event, RunInfo
from retentia.orchestration.store.heartbeat import HEARTBEAT_SECONDS
from retentia.orchestration.store.runs import Runs
from retentia.orchestration.store.state import RunState

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 10.0


class Journal:
    def __init__(self, runs: Runs, info: RunInfo, watch: Callable[[RunState, Event], None]) -> None:
        self.state = RunState(info)
        self._runs = runs
        self._watch = watch
        self._events: list[Event] = []  # only ever appended to, and cut from the front
        self._batches = 0
        self._flushing = threading.Lock()
        self._closing = threading.Event()
        runs.create(info)
        self._writer = threading.Thread(target=self._write_until_closed, daemon=True)
        self._writer.start()

    def emit(self, event: Event) -> None:
        self.state.apply(event)
        self._events.append(event)
        self._watch(self.state, event)

    def close(self) -> None:
        self._closing.set()
        self._writer.join()
        self.flush()

    def _write_until_closed(self) -> None:
        started = beaten = flushed = time.monotonic()
        while not self._closing.wait(_SHORTEST_PAUSE):
            now = time.monotonic()
            with contextlib.suppress(OSError):  # the events stay, for the next try
                if now - beaten >= HEARTBEAT_SECONDS:
                    self._runs.beat(self.state.info.run_id)
                    beaten = now
                # A run of days should not leave a file for every half second.
                if now - flushed >= min(_LONGEST_PAUSE, (now - started) / 100):
                    self.flush()
                    flushed = now

    def flush(self) -> None:
        with self._flushing:
            if events := self._events[:]:
                self._runs.append(self.state.info.run_id, self._batches, events)
                self._batches += 1
                del self._events[: len(events)]
