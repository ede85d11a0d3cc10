"""The driver's side of data-parallel attempts: when they are launched, and what they leave."""

import contextlib
import tempfile
import threading
import time
from collections.abc import Callable
from typing import Any

import ray
from ray.core.generated.gcs_pb2 import PlacementGroupTableData  # type: ignore[attr-defined]
from ray.exceptions import RayError
from ray.util.placement_group import PlacementGroup

from retentia.orchestration.execution.messages import Task
from retentia.orchestration.execution.outbox import Printed
from retentia.orchestration.store.outputs import Outputs
from retentia.orchestration.store.storage import open_storage

_SWEEP_SECONDS, _SWEEPS = 0.25, 240  # Ray takes a moment to learn that a controller is dead


class DistributedAttempts:
    """A launched attempt that waits for room keeps idle processes on the driver's machine.

    So no more are launched than the cluster could hold at once, and the others wait here.
    """

    def __init__(self, launch: Callable[[Task, str], None]) -> None:
        self._launch = launch
        self._lock = threading.RLock()
        self._waiting: dict[str, tuple[Task, float]] = {}  # with its share of the cluster
        self._launched: dict[str, tuple[Task, float]] = {}
        self._scratch: tempfile.TemporaryDirectory[str] | None = None  # for Ray Train's own files
        self._sweeps = 0
        self._sweeper: threading.Thread | None = None
        self._closed = False

    def add(self, task: Task, share: float) -> None:
        with self._lock:
            self._waiting[task.attempt] = task, share
            self._admit()

    def withdraw(self, attempt: str) -> bool:
        """Whether it was still waiting here."""
        with self._lock:
            return self._waiting.pop(attempt, None) is not None

    def ended(self, attempt: str, *, lost: bool) -> None:
        """`lost` says that its launcher did not return, and so could not give its room back."""
        if attempt in self._launched:  # Ray calls this from a thread that must not wait
            threading.Thread(target=self._clear, args=(attempt, lost), daemon=True).start()

    def _clear(self, attempt: str, lost: bool) -> None:
        with self._lock:
            if (launched := self._launched.pop(attempt, None)) is None or self._closed:
                return
            if lost:
                self._sweeps = _SWEEPS
                if self._sweeper is None:
                    self._sweeper = threading.Thread(target=self._sweep, daemon=True)
                    self._sweeper.start()
            self._admit()
        _remove_drafts(launched[0])

    def close(self) -> None:
        """Ray frees the rest when the driver leaves it."""
        with self._lock:
            self._closed = True
            for task, _ in self._launched.values():
                _remove_drafts(task)
            if self._scratch:
                self._scratch.cleanup()

    def _admit(self) -> None:
        while self._waiting:
            task, share = next(iter(self._waiting.values()))
            taken = sum(each for _, each in self._launched.values())
            if taken and taken + share > 1.0001:
                return
            self._scratch = self._scratch or tempfile.TemporaryDirectory(
                prefix="retentia-train-", ignore_cleanup_errors=True
            )
            self._launched[task.attempt] = self._waiting.pop(task.attempt)
            self._launch(task, self._scratch.name)

    def _sweep(self) -> None:
        while True:
            time.sleep(_SWEEP_SECONDS)
            with self._lock:
                if self._closed or not self._sweeps:
                    self._sweeper = None
                    return
                self._sweeps -= 1
                with contextlib.suppress(RayError):  # the next sweep tries again
                    _free_orphaned_room()


def _free_orphaned_room() -> None:
    """Ray keeps a dead controller's placement group until the job ends.

    Its public table of placement groups does not say who made each.
    """
    state: Any = ray._private.state.state
    job = ray.get_runtime_context().get_job_id()
    for row in state._connect_and_get_accessor().get_placement_group_table():
        group = PlacementGroupTableData.FromString(row)
        ours = group.creator_job_id.hex() == job and not group.is_detached
        orphaned = group.creator_actor_dead and not ray.ActorID(group.creator_actor_id).is_nil()
        if ours and orphaned and group.state != PlacementGroupTableData.REMOVED:
            identity = ray.PlacementGroupID(group.placement_group_id)
            ray.util.remove_placement_group(PlacementGroup(identity))


def _remove_drafts(task: Task) -> None:
    """Those of followers that were stopped before they could do so themselves."""
    for rank in range(1, task.grant.workers):
        Printed(task.attempt_of(rank)).take(last=True)
        with contextlib.suppress(OSError):  # then `gc` removes it
            Outputs(open_storage(task.store)).discard(task.attempt_of(rank))
