"""Everything that touches Ray. It is imported only when a step has to be computed."""

import contextlib
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

# Ray reads these when it is imported. With the first, a local Ray listens on loopback only.
os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from retentia.orchestration.execution import worker
from retentia.orchestration.execution.hardware import Machine
from retentia.orchestration.execution.mailbox import Mailbox
from retentia.orchestration.execution.messages import Delivery, Outcome, Task

_POST_SECONDS = 20


def _run_stage(task: Task, mailbox: Any) -> Outcome:
    def post(deliveries: list[Delivery]) -> None:
        try:
            ray.get(mailbox.post.remote(deliveries), timeout=_POST_SECONDS)
        except RayError as error:
            raise ConnectionError from error

    return worker.execute(task, post)


# The driver counts attempts, so Ray's own retries are off. A GPU worker serves one stage, because
# a process that has used CUDA stays bound to its card and keeps its memory.
_on_cpu: Any = ray.remote(max_retries=0)(_run_stage)
_on_gpu: Any = ray.remote(max_retries=0, max_calls=1, num_gpus=1)(_run_stage)


class Cluster:
    """Runs tasks, and passes their batches and outcomes to `receive`, from Ray's threads."""

    def __init__(self, code: Path, receive: Callable[[Delivery | Outcome], None]) -> None:
        self._receive = receive
        self._running: dict[str, ray.ObjectRef[Outcome]] = {}
        self._closed = False
        _start_local(code)
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        actor: Any = ray.remote(Mailbox)
        self._mailbox = actor.options(
            num_cpus=0, max_restarts=-1, max_task_retries=-1, scheduling_strategy=here
        ).remote()
        self._collect()

    def machines(self) -> list[Machine]:
        found = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        return [Machine(has.get("CPU", 0), has.get("GPU", 0)) for has in found]

    def submit(self, task: Task) -> None:
        function = _on_gpu if task.grant.gpu else _on_cpu
        placed = function.options(num_cpus=task.grant.cpu, num_gpus=task.grant.gpu)
        self._running[task.attempt] = reference = placed.remote(task, self._mailbox)
        reference.future().add_done_callback(lambda future: self._ended(task.attempt, future))

    def cancel(self, attempt: str) -> None:
        if reference := self._running.get(attempt):
            ray.cancel(reference, force=True)

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(RayError):  # Ray would complain of a call left waiting
            ray.get(self._mailbox.post.remote([]), timeout=1)
        ray.shutdown()

    def _ended(self, attempt: str, future: Future[Outcome]) -> None:
        self._running.pop(attempt, None)
        error = future.exception()
        self._receive(future.result() if error is None else Outcome(attempt, error=_explain(error)))

    def _collect(self, taken: Future[list[Delivery]] | None = None) -> None:
        if self._closed or (taken and taken.exception()):
            return
        for delivery in taken.result() if taken else ():
            self._receive(delivery)
        self._mailbox.take.remote().future().add_done_callback(self._collect)


def _explain(error: BaseException) -> str:
    if isinstance(error, RayTaskError):
        return f"The worker could not start the stage: {error.cause!r}"
    return f"The worker died ({type(error).__name__})."


def _start_local(code: Path) -> None:
    with _on_python_path(code), _without_api_server(), warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        ray.init("local", include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)


@contextlib.contextmanager
def _on_python_path(folder: Path) -> Iterator[None]:
    """Workers inherit this, and so import even this module from the snapshot."""
    before = os.environ.get("PYTHONPATH", "")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), before]))
    try:
        yield
    finally:
        os.environ["PYTHONPATH"] = before


@contextlib.contextmanager
def _without_api_server() -> Iterator[None]:
    """Ray has no switch for this process, which it starts even with the dashboard off.

    All that it then does is to delay the start and to probe cloud metadata addresses for usage
    statistics, which it does although those are off too.
    """
    node: Any = ray._private.node.Node
    original = node.start_api_server
    node.start_api_server = lambda *_, **__: None
    try:
        yield
    finally:
        node.start_api_server = original
