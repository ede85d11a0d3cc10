"""Keeps DuckDB and MLflow up with the store, each in a thread that scheduling never waits for."""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from retentia.orchestration.records.duckdb_replay import DuckDBReplay
from retentia.orchestration.records.mlflow_replay import MLflowReplay
from retentia.orchestration.store.events import Event, RunInfo
from retentia.orchestration.store.runs import RunReader, Runs
from retentia.orchestration.store.state import RunState
from retentia.orchestration.workspace import Workspace

_PAUSE_SECONDS = 1.0
_LAST_TRIES_SECONDS = 5.0


class Replay(Protocol):
    name: str

    def open(self) -> None:
        """Do what is slow and needs no run."""

    def write(self, state: RunState, events: Sequence[Event]) -> None:
        """Write the `events` that led up to `state`. After an error they come again."""


class Cursor:
    """How far one replay has come in one run."""

    def __init__(self, runs: Runs, info: RunInfo, replay: Replay) -> None:
        self._reader = RunReader(runs, info)
        self._replay = replay
        self._unwritten: list[Event] = []
        self.state = self._reader.state

    def catch_up(self) -> None:
        self._unwritten += self._reader.read()
        if self._unwritten:
            self._replay.write(self.state, self._unwritten)
            self._unwritten = []


class Recorder:
    def __init__(self, workspace: Workspace, say: Callable[[str], None]) -> None:
        replays = (DuckDBReplay(workspace), MLflowReplay(workspace))
        self._followers = [_Follower(workspace, replay) for replay in replays]
        self._say = say

    def follow(self, info: RunInfo) -> None:
        for follower in self._followers:
            follower.follow(info)

    def close(self) -> None:
        for follower in self._followers:
            follower.closing.set()
        for follower in self._followers:
            follower.thread.join()
            if follower.failure:
                self._say(
                    f"{follower.replay.name} is not up to date: {follower.failure} "
                    "Nothing is lost; the next run writes what is missing."
                )


class _Follower:
    """A file under `.retentia/behind/` marks each run until a replay has all of it."""

    def __init__(self, workspace: Workspace, replay: Replay) -> None:
        self.replay = replay
        self.failure: str | None = None
        self.closing = threading.Event()
        self._runs = workspace.runs
        self._marks = workspace.private / "behind" / replay.name.lower()
        self._marks.mkdir(parents=True, exist_ok=True)
        self._cursors: list[Cursor] = []
        for mark in sorted(self._marks.iterdir()):
            info = self._runs.info(mark.name)
            if info and self._runs.state(info).status != "running":
                self.follow(info)
        self.thread = threading.Thread(target=self._follow_until_closed, daemon=True)
        self.thread.start()

    def follow(self, info: RunInfo) -> None:
        (self._marks / info.run_id).touch()
        self._cursors.append(Cursor(self._runs, info, self.replay))

    def _follow_until_closed(self) -> None:
        with contextlib.suppress(Exception):  # it fails again below, where it is reported
            self.replay.open()
        while not self.closing.wait(_PAUSE_SECONDS):
            self._catch_up()
        deadline = time.monotonic() + _LAST_TRIES_SECONDS
        while not self._catch_up() and time.monotonic() < deadline:
            time.sleep(_PAUSE_SECONDS)
        if not self.failure:
            for cursor in self._cursors:
                (self._marks / cursor.state.info.run_id).unlink(missing_ok=True)

    def _catch_up(self) -> bool:
        self.failure = None
        for cursor in list(self._cursors):
            try:
                cursor.catch_up()
            except Exception as error:  # whatever goes wrong here must not stop the run
                self.failure = (str(error).splitlines() or [type(error).__name__])[0][:300]
        return self.failure is None
