"""Keeps runs and `gc` apart: each announces itself with a heartbeat, then looks for the other."""

import contextlib
import threading
from collections.abc import Iterator

from retentia.orchestration.errors import UsageError
from retentia.orchestration.store.heartbeat import HEARTBEAT_SECONDS
from retentia.orchestration.store.runs import Runs, new_run_id

_COLLECTOR = "gc-"


@contextlib.contextmanager
def running(runs: Runs, run_id: str) -> Iterator[None]:
    with _beating(runs, run_id):
        if any(name.startswith(_COLLECTOR) for name in runs.alive()):
            raise UsageError("`retentia gc` is at work on this store. Try again when it is done.")
        yield


@contextlib.contextmanager
def collecting(runs: Runs) -> Iterator[None]:
    own = _COLLECTOR + new_run_id()
    with _beating(runs, own):
        if others := [name for name in runs.alive() if name != own]:
            raise UsageError(f"Run {others[0]} is using the store. Let it end, or cancel it.")
        yield


@contextlib.contextmanager
def _beating(runs: Runs, name: str) -> Iterator[None]:
    stop = threading.Event()

    def beat() -> None:
        while not stop.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError):
                runs.beat(name)

    runs.beat(name)
    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        with contextlib.suppress(OSError):  # then it expires
            runs.stop_beating(name)
