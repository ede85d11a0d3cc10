"""Waits out a server that is briefly away, so that a restart does not end a run of days."""

import errno
import time
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")

PATIENCE_SECONDS = 120.0
_LONGEST_PAUSE = 5.0
_ANSWERS = (FileNotFoundError, FileExistsError, PermissionError, ValueError, NotImplementedError)
_LASTING = {errno.EINVAL, errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.ENAMETOOLONG}


class Outage:
    """All calls to one server share the patience, so that giving up on it takes only that long."""

    def __init__(self, seconds: float = PATIENCE_SECONDS) -> None:
        self._seconds = seconds
        self._failing: tuple[float, float] | None = None  # since when, and when last

    def outlast(self, call: Callable[[], Result]) -> Result:
        """`call` must be safe to repeat."""
        from tenacity import Retrying, retry_if_exception, wait_exponential  # slow to import

        retrying = Retrying(
            retry=retry_if_exception(_may_pass),
            stop=lambda state: self._lasted(state.start_time) >= self._seconds,
            wait=wait_exponential(0.2, _LONGEST_PAUSE),
            reraise=True,
        )
        try:
            result = retrying(call)
        except Exception as error:
            self._failing = self._failing if _may_pass(error) else None
            raise
        self._failing = None
        return result

    def _lasted(self, started: float) -> float:
        since, last = self._failing or (started, started)
        if started - last > self._seconds:  # that was an earlier outage
            since = started
        self._failing = (since, now := time.monotonic())
        return now - since


def _may_pass(error: BaseException) -> bool:
    """Back ends share no error for "try again", so this rules out what asking again cannot mend."""
    return isinstance(error, Exception) and not (
        isinstance(error, _ANSWERS)
        or getattr(error, "errno", None) in _LASTING
        or "Credential" in type(error).__name__
    )
