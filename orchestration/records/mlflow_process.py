"""MLflow's client runs in a process of its own, at most one for each command.

It needs seconds of Python to start and tens of milliseconds for each run. In a thread, it would
take the interpreter's lock from the scheduler for all that time.
"""

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

_PROGRAM = Path(__file__).with_name("mlflow_client.py")


class TrackingError(Exception):
    pass


class _Child:
    def __init__(self) -> None:
        reading, writing = os.pipe()
        self.answers = os.fdopen(reading, "rb")
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", _PROGRAM, str(writing)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[writing],
                process_group=0,  # after Ctrl-C it still has the run's end to write
            )
        finally:
            os.close(writing)
        assert self.process.stdin is not None
        self.calls = self.process.stdin
        atexit.register(self.kill)

    def kill(self) -> None:
        """An answered call is committed, so this loses nothing and spares a slow shutdown."""
        self.process.kill()
        self.process.wait()

    def discard(self) -> None:
        self.kill()
        self.answers.close()
        with contextlib.suppress(OSError):
            self.calls.close()


class ClientProcess:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: _Child | None = None

    def start(self) -> None:
        """Let MLflow load while the caller does other things. This writes nothing."""
        with self._lock, contextlib.suppress(OSError):  # the first call tries again, and reports it
            self._child = self._child or _Child()

    def call(self, *request: object) -> Any:
        """If the process has died, this fails, and the next call starts another."""
        with self._lock:
            child = self._child = self._child or _Child()
            try:
                pickle.dump(request, child.calls)
                child.calls.flush()
                error, result = pickle.load(child.answers)
            except BaseException as failure:  # the answer would be taken for the next call's
                self._child = None
                child.discard()
                if isinstance(failure, OSError | EOFError | pickle.UnpicklingError):
                    raise TrackingError("the process of its client has died") from None
                raise
        if error:
            raise TrackingError(error)
        return result


CLIENT = ClientProcess()
