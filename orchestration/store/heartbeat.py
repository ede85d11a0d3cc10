"""How others tell whether a run's driver is still there."""

import os
import socket
import time
from functools import cache
from pathlib import Path

import psutil
from pydantic import PositiveInt

from retentia.orchestration.store.manifest import Stored

HEARTBEAT_SECONDS = 5.0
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
