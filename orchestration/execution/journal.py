"""The driver's record of its run: each event updates the state, the display and the store."""

import contextlib
import threading
import time
from collections.abc import Callable

from retentia.orchestration.store.events import Event, Published, RunInfo
from retentia.orchestration.store.runs import Runs
from retentia.orchestration.store.state import RunState

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 10.0
_CANCEL_SECONDS = 2.0  # between looks for a request to cancel


class Journal:
    def __init__(self, runs: Runs, info: RunInfo, watch: Callable[[RunState, Event], None]) -> None:
        self.state = RunState(info)
        self.cancelled = threading.Event()
        self._runs = runs
        self._watch = watch
        self._news: list[Event] = []
        self._events: list[Event] = []  # only ever appended to, and cut from the front
        self._sending: list[Event] = []
        self._batches = 0
        self._flushing = threading.Lock()
        self._closing = threading.Event()
        runs.create(info)
        self._writer = threading.Thread(target=self._write_until_closed, daemon=True)
        self._writer.start()

    @property
    def has_news(self) -> bool:
        return bool(self._news)

    def emit(self, event: Event) -> None:
        self.state.apply(event)
        self._events.append(event)
        self._news.append(event)
        self._watch(self.state, event)

    def take_news(self) -> list[Event]:
        """The events since the last call."""
        news, self._news = self._news, []
        return news

    def flush(self) -> None:
        with self._flushing:
            # A write that failed may have arrived all the same, so it is repeated unchanged.
            for _ in range(2 if self._sending else 1):
                self._sending = self._sending or self._events[:]
                if self._sending:
                    run_id = self.state.info.run_id
                    if any(isinstance(x, Published) and x.run_id == run_id for x in self._sending):
                        self._runs.storage.flush()  # the outputs of quick stages
                    self._runs.append(run_id, self._batches, self._sending)
                    self._batches += 1
                    del self._events[: len(self._sending)]
                    self._sending = []

    def close(self) -> None:
        self._closing.set()
        self._writer.join()
        self.flush()

    def _write_until_closed(self) -> None:
        started = looked = flushed = time.monotonic()
        while not self._closing.wait(_SHORTEST_PAUSE):
            now = time.monotonic()
            with contextlib.suppress(OSError):  # the events stay, for the next try
                if now - looked >= _CANCEL_SECONDS:
                    looked = now
                    if self._runs.should_cancel(self.state.info.run_id):
                        self.cancelled.set()
                # A run of days should not leave a file for every half second.
                if now - flushed >= min(_LONGEST_PAUSE, (now - started) / 100):
                    self.flush()
                    flushed = now
