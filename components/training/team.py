"""Data-parallel training on a stage's workers, with the result that one worker would get.

Every worker reads the same global batch and computes a share of it. Its gradient is weighted by
that share, so the sum is the gradient of the whole batch, however unevenly it divides.
"""

import os
import socket
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, TypeVar

import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor, distributed

_PATIENCE = timedelta(hours=6)  # a worker may be slow to arrive; a dead one is noticed by Ray

Item = TypeVar("Item")


def team_size() -> int:
    return int(os.environ.get("RETENTIA_WORKERS", "1"))


def join_team(device: torch.device) -> None:
    """Form torch's default process group from the stage's workers, unless it is there."""
    if team_size() == 1 or distributed.is_initialized():
        return
    rank, host, port = int(os.environ["RANK"]), os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"]
    listener = None
    if rank == 0:  # torch's own socket would listen on every interface
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, int(port)), family=family).detach()
    store = distributed.TCPStore(
        host, int(port), team_size(), rank == 0, _PATIENCE, master_listen_fd=listener
    )
    if device.type == "cuda":
        torch.cuda.set_device(device)
    fastest = "nccl" if device.type == "cuda" and distributed.is_nccl_available() else "gloo"
    backend = os.environ.get("RETENTIA_BACKEND", fastest)
    distributed.init_process_group(
        backend, store=store, rank=rank, world_size=team_size(), timeout=_PATIENCE
    )


def gather(item: Item) -> list[Item]:
    """Each worker's, by rank."""
    items = [item] * team_size()
    if len(items) > 1:
        distributed.all_gather_object(items, item)
    return items


def share_batch(batch: Any, rank: int, workers: int) -> tuple[Any, float]:
    """Every `workers`-th example, and their fraction of the batch.

    A worker for which none is left repeats the first, with no weight.
    """
    sizes = set()

    def share(examples: Any) -> Any:
        sizes.add(len(examples))
        return examples[rank::workers] if rank < len(examples) else examples[:1]

    part = _map_columns(batch, share)
    if len(sizes) != 1 or not (size := sizes.pop()):
        raise ValueError(
            "A batch cannot be shared among workers, since its parts have no common length. "
            "Give the module a method `share_batch(batch, rank, workers)`."
        )
    return part, len(range(rank, size, workers)) / size


def _map_columns(batch: Any, change: Callable[[Any], Any]) -> Any:
    """A column is a tensor, an array, or a list of anything but further columns."""
    if isinstance(batch, Mapping):
        changed = {key: _map_columns(item, change) for key, item in batch.items()}
        return changed if isinstance(batch, dict) else type(batch)(changed)  # type: ignore[call-arg]
    if isinstance(batch, list | tuple):
        if any(isinstance(item, Tensor | Mapping | list | tuple) for item in batch):
            items = [_map_columns(item, change) for item in batch]
            return getattr(batch, "_make", type(batch))(items)  # _make: a named tuple
        return change(batch)
    return change(batch) if getattr(batch, "ndim", 0) else batch


class TeamStrategy(DDPStrategy):
    """Validation is not shared: every worker does all of it."""

    def __init__(self, device: torch.device) -> None:
        join_team(device)
        super().__init__(
            parallel_devices=[device],
            cluster_environment=_TeamEnvironment(),
            find_unused_parameters=True,  # as one worker allows them
        )
        self._device = device
        self._weight = 1.0  # of this worker's share, where an even one has 1
        self._in_step = False

    @property
    def root_device(self) -> torch.device:
        return self._device

    def batch_to_device(
        self, batch: Any, device: torch.device | None = None, dataloader_idx: int = 0
    ) -> Any:
        module = self.lightning_module
        if module is not None and module.trainer.training:
            share = getattr(module, "share_batch", share_batch)
            batch, fraction = share(batch, self.global_rank, self.world_size)
            self._weight = fraction * self.world_size
        return super().batch_to_device(batch, device, dataloader_idx)

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        self._in_step = True
        try:
            return super().training_step(*args, **kwargs)
        finally:
            self._in_step = False

    def backward(self, closure_loss: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return super().backward(closure_loss * self._weight, *args, **kwargs)

    def reduce(self, tensor: Tensor, group: Any = None, reduce_op: Any = "mean") -> Tensor:
        """So `self.log(..., sync_dist=True)` gives the mean over the global batch."""
        if self._in_step and reduce_op in ("mean", "avg") and isinstance(tensor, Tensor):
            tensor = tensor * self._weight
        return super().reduce(tensor, group, reduce_op)


class _TeamEnvironment(LightningEnvironment):
    """The processes exist already, and their ranks are the process group's."""

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def world_size(self) -> int:
        return distributed.get_world_size()

    def global_rank(self) -> int:
        return distributed.get_rank()

    def set_global_rank(self, rank: int) -> None:
        pass

    def teardown(self) -> None:
        pass
