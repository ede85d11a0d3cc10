"""The settings of MEND and of its hypernetwork. Importing this does not import torch."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class MendSettings:
    """MEND (arXiv 2110.11309) turns one gradient into an edit, through a trained hypernetwork.

    Args:
        scale: Multiplies the learned step sizes. Smaller edits disturb each other less.
    """

    scale: float = 1.0

    def __post_init__(self) -> None:
        if not 0 < self.scale < math.inf:
            raise ValueError(f"scale must be above 0, not {self.scale}.")


@dataclass(frozen=True)
class HypernetworkSettings:
    """`retentia stages edit.hypernetwork` explains each field."""

    layers: int = 3
    rank: int = 64
    steps: int = 240
    edit_batch: int = 10
    locality_batch: int = 3
    locality_weight: float = 1.0
    lr: float = 3e-3
    step_size_lr: float = 3e-2
    seed: int = 0
