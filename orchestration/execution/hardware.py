"""Matches what steps ask for with what a cluster has."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from retentia.orchestration.environment import guess_gpus, is_apple_silicon
from retentia.orchestration.execution.messages import Grant
from retentia.orchestration.planning.steps import Step, Trial

_MOST_AUTO_CPUS = 8  # beyond this a small model gains little, and other stages could run


@dataclass(frozen=True)
class Machine:
    cpu: float
    gpu: float
    count: float = 1  # how many of this kind there may be

    @classmethod
    def of(cls, resources: Mapping[str, float], count: int = 1) -> "Machine":
        """A negative count is Ray's way to say that there is no limit."""
        most = math.inf if count < 0 else count
        return cls(resources.get("CPU", 0), resources.get("GPU", 0), most)


def room_for(cpu: float, gpu: float, machines: Sequence[Machine]) -> float:
    """How many workers of this size the machines hold at once."""

    def fitting(has: float, each: float) -> float:
        return math.floor(has / each + 1e-9) if each else math.inf

    total = 0.0
    for machine in machines:
        # A fraction comes from one card.
        cards = fitting(1, gpu) * machine.gpu if 0 < gpu < 1 else fitting(machine.gpu, gpu)
        if here := min(cards, fitting(machine.cpu, cpu)):
            total += here * machine.count
    return total


def guess_this_machine() -> Machine:
    """Without starting Ray, so only good enough for a warning."""
    return Machine(os.cpu_count() or 1, guess_gpus())


def grant(trial: Trial, step: Step, machines: Sequence[Machine]) -> Grant:
    """What a step gets, or a `UsageError` where no machine could ever run it."""
    asked = step.resources

    def refuse(resource: str, amount: float, most: float, fix: str) -> Exception:
        has = f"the most that a machine here has is {most:g}" if most else "there is none here"
        problem = f"stage '{step.name}' asks for {resource}: {amount:g}, but {has}. {fix}"
        return trial.spec.document.value_error(
            ("stages", step.name, "resources", resource), problem
        )

    most_gpus = max(machine.gpu for machine in machines)
    gpu = min(1.0, most_gpus) if asked.gpu == "auto" else asked.gpu
    if gpu > most_gpus:
        raise refuse("gpu", gpu, most_gpus, "Write 'gpu: auto' to use one only where there is one.")
    most_cpus = max(machine.cpu for machine in machines if machine.gpu >= gpu)
    if asked.cpu != "auto":
        cpu = asked.cpu
    elif gpu:  # a share of the cores that leaves every card usable
        cpu = min(_MOST_AUTO_CPUS, most_cpus * gpu / most_gpus)
        cpu = int(cpu) or cpu
    else:
        cpu = min(_MOST_AUTO_CPUS, most_cpus)
    if cpu > most_cpus or not most_cpus:
        raise refuse("cpu", cpu or 1, most_cpus, "Ask for less, or write 'cpu: auto'.")
    workers = asked.workers
    if workers > 1 and asked.cpu == "auto":  # as many whole cores as leave room for every worker
        sizes = [cpu, *range(int(cpu), 0, -1), math.floor(1000 * most_cpus / workers) / 1000]
        cpu = next(
            (x for x in sizes if 0 < x <= cpu and room_for(x, gpu, machines) >= workers), cpu
        )
    if workers > (room := room_for(cpu, gpu, machines)):
        each = f"cpu: {cpu:g}" + (f" and gpu: {gpu:g}" if gpu else "")
        raise trial.spec.document.value_error(
            ("stages", step.name, "resources", "workers"),
            f"stage '{step.name}' asks for {workers} workers with {each} each, but there is room "
            f"for {room:g} here. Ask for fewer workers, or for less for each.",
        )
    metal = asked.gpu == "auto" and workers == 1 and is_apple_silicon()
    return Grant(cpu, gpu, "cuda" if gpu else "mps" if metal else "cpu", workers)
