"""Data-parallel training on a stage's workers, with the result that one worker would get.

Every worker reads the same global batch and computes a share of it. Its gradient is weighted by
that share, so the sum is the gradient of the whole batch, however unevenly it divides.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor, distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from retentia.components.training.team import join_team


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


class DataParallelStrategy(DDPStrategy):
    """Validation is not shared: every worker does all of it."""

    def __init__(self, device: torch.device) -> None:
        join_team(device)
        super().__init__(
            parallel_devices=[device],
            cluster_environment=_WorkerEnvironment(),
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


class _WorkerEnvironment(LightningEnvironment):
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


class ShardedStrategy(DataParallelStrategy):
    """FSDP: each worker keeps a share of the weights, gradients and optimizer state.

    The module names what to shard with a method `shards()`, the outermost last. Checkpoints hold
    whole tensors, so a fit can go on with another number of workers.
    """

    def model_to_device(self) -> None:
        """Sharding moves the weights, which need not fit on one card before that."""

    def configure_ddp(self) -> None:
        module: Any = self.lightning_module
        mesh = init_device_mesh(self.root_device.type, (self.world_size,))
        for unit in module.shards():
            fully_shard(unit, mesh=mesh, reshard_after_forward=True)
        module.to(self.root_device)

    def lightning_module_state_dict(self) -> dict[str, Any]:
        return whole_tensors(super().lightning_module_state_dict())

    def optimizer_state(self, optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
        return whole_tensors(super().optimizer_state(optimizer))

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        super().load_optimizer_state_dict(checkpoint)
        for optimizer in self.optimizers:
            for weight, state in optimizer.state.items():
                for name, value in state.items():
                    if isinstance(weight, DTensor) and getattr(value, "shape", ()) == weight.shape:
                        state[name] = distribute_tensor(
                            value, weight.device_mesh, weight.placements
                        )

    def teardown(self) -> None:
        """Lightning would move the shards to the CPU, from where NCCL cannot gather them."""


def whole_tensors(state: Any) -> Any:
    """Every worker must call this."""
    return apply_to_collection(state, DTensor, lambda shard: shard.full_tensor().cpu())
