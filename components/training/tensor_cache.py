"""Stores what a frozen model gives, so that the trials of a sweep compute it once."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from safetensors.torch import load_file
from torch import Tensor

from retentia.components.models.folder import save_tensors
from retentia.components.training.team import world_size

_FILE = "tensors.safetensors"


class Part(Protocol):
    """What a stage's `ctx.memo` returns."""

    @property
    def done(self) -> bool: ...

    @property
    def folder(self) -> Path: ...

    def write(self) -> AbstractContextManager[Path]: ...


@dataclass
class TensorCache:
    """For one model in one number format, which `memo` names. Without `memo` it stores nothing.

    Nor does it on several workers: to resume together, they must all know the same parts.
    """

    memo: Callable[..., Part] | None = None
    most_bytes: int = 2**30  # a larger result is computed by each trial

    def get(
        self, compute: Callable[[], dict[str, Tensor]], *ingredients: object
    ) -> dict[str, Tensor]:
        """What `compute` gives. It may depend on the model and `ingredients` alone.

        Stored tensors come back on the CPU.
        """
        if self.memo is None or world_size() > 1:
            return compute()
        part = self.memo(*ingredients)
        if not part.done:
            tensors = compute()
            if not 0 < sum(tensor.nbytes for tensor in tensors.values()) <= self.most_bytes:
                return tensors
            with part.write() as folder:
                save_tensors(tensors, folder / _FILE)
        # Also what was just computed, since another trial may have been the first to store it.
        return load_file(part.folder / _FILE)
