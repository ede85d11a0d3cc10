"""Tasks on Ray. This is imported only when a step has to be computed."""

import contextlib
import socket
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayActorError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from retentia.orchestration.execution import worker
from retentia.orchestration.execution.connection import connect, disconnect, scalable_machines
from retentia.orchestration.execution.distributed import DistributedAttempts
from retentia.orchestration.execution.failures import OUT_OF_MEMORY
from retentia.orchestration.execution.hardware import Machine, room_for
from retentia.orchestration.execution.mailbox import Mailbox
from retentia.orchestration.execution.messages import Delivery, Outcome, Task
from retentia.orchestration.execution.outbox import Post
from retentia.orchestration.store.events import Logged

_POST_SECONDS = 20


def _poster(mailbox: Any) -> Post:
    node = ray.get_runtime_context().get_node_id()

    def post(batches: list[Logged]) -> None:
        deliveries = [Delivery(socket.gethostname(), node, batch) for batch in batches]
        try:
            ray.get(mailbox.post.remote(deliveries), timeout=_POST_SECONDS)
        except RayError as error:
            raise ConnectionError from error

    return post


def _run_stage(task: Task, mailbox: Any) -> Outcome:
    return worker.execute(task, _poster(mailbox))


def _run_distributed(task: Task, mailbox: Any, scratch: str) -> Outcome:
    from retentia.orchestration.execution import data_parallel

    return data_parallel.execute(task, scratch, lambda: _poster(mailbox), _lost)


# The driver counts attempts, so Ray's own retries are off. A GPU worker serves one stage, because
# a process that has used CUDA stays bound to its card and keeps its memory.
_on_cpu: Any = ray.remote(max_retries=0)(_run_stage)
_on_gpu: Any = ray.remote(max_retries=0, max_calls=1, num_gpus=1)(_run_stage)
_last_on_cpu: Any = ray.remote(max_retries=0, max_calls=1)(_run_stage)
# Ray Train's controller ends with the launcher's process, and the workers with the controller.
_on_several: Any = ray.remote(max_retries=0, max_calls=1, num_cpus=0)(_run_distributed)


class Cluster:
    """Runs tasks, and passes their batches and outcomes to `receive`, from Ray's threads."""

    def __init__(
        self, address: str | None, code: Path, receive: Callable[[Delivery | Outcome], None]
    ) -> None:
        self._receive = receive
        self._running: dict[str, ray.ObjectRef[Outcome]] = {}
        self._closed = False
        self._distributed = DistributedAttempts(self._launch_distributed)
        connect(address, code)
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._here = here
        actor: Any = ray.remote(Mailbox)
        self._mailbox = actor.options(
            num_cpus=0, max_restarts=-1, max_task_retries=-1, scheduling_strategy=here
        ).remote()
        self._collect()

    def machines(self) -> list[Machine]:
        """Those that are there, and those that an autoscaler could add."""
        return [*self._nodes().values(), *scalable_machines()]

    def submit(self, task: Task, avoid: set[str]) -> None:
        """`avoid` names nodes on which earlier attempts died."""
        asked = task.grant
        if asked.workers > 1:
            room = room_for(asked.cpu, asked.gpu, self.machines())
            self._distributed.add(task, asked.workers / max(room, asked.workers))
            return
        options: dict[str, object] = {"num_cpus": asked.cpu, "num_gpus": asked.gpu}
        for node, has in self._nodes().items() if avoid else ():
            if node not in avoid and has.cpu >= asked.cpu and has.gpu >= asked.gpu:
                options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(node, soft=True)
        function = _on_gpu if asked.gpu else _last_on_cpu if task.retire else _on_cpu
        self._watch(task.attempt, function.options(**options).remote(task, self._mailbox))

    def cancel(self, attempt: str) -> None:
        """Its outcome still arrives."""
        if self._distributed.withdraw(attempt):
            self._receive(Outcome(attempt, error="It was cancelled."))
        elif reference := self._running.get(attempt):
            ray.cancel(reference, force=True)

    def close(self) -> None:
        self._closed = True
        self._distributed.close()
        with contextlib.suppress(RayError):  # Ray would complain of a call left waiting
            ray.get(self._mailbox.post.remote([]), timeout=1)
        disconnect()

    def _launch_distributed(self, task: Task, scratch: str) -> None:
        launcher = _on_several.options(scheduling_strategy=self._here)
        self._watch(task.attempt, launcher.remote(task, self._mailbox, scratch))

    def _watch(self, attempt: str, reference: "ray.ObjectRef[Outcome]") -> None:
        self._running[attempt] = reference
        reference.future().add_done_callback(lambda future: self._ended(attempt, future))

    def _nodes(self) -> dict[str, Machine]:
        return {
            node["NodeID"]: Machine.of(node["Resources"]) for node in ray.nodes() if node["Alive"]
        }

    def _ended(self, attempt: str, future: Future[Outcome]) -> None:
        self._running.pop(attempt, None)
        error = future.exception()
        self._receive(future.result() if error is None else _lost(attempt, error))
        self._distributed.ended(attempt, lost=error is not None)

    def _collect(self, taken: Future[list[Delivery]] | None = None) -> None:
        if self._closed or (taken and taken.exception()):
            return
        for delivery in taken.result() if taken else ():
            self._receive(delivery)
        self._mailbox.take.remote().future().add_done_callback(self._collect)


def _lost(attempt: str, error: BaseException) -> Outcome:
    if isinstance(error, OutOfMemoryError):
        return Outcome(attempt, error=f"{OUT_OF_MEMORY} (Ray stopped the worker.)")
    if isinstance(error, RayTaskError) and not isinstance(error.cause, RayActorError):
        return Outcome(attempt, error=f"The worker could not start the stage: {error.cause}")
    return Outcome(
        attempt,
        error=f"Its worker or machine died ({type(error).__name__}). "
        "If that repeats, the system may be killing it for lack of memory.",
        died=True,
    )
