"""How a model is trained, whatever it learns. Importing this does not import torch."""

import math
from dataclasses import dataclass, field
from typing import Literal

from retentia.components.models.precision import Dtype
from retentia.components.naming import Chosen, check_positive, check_share

Decay = Literal["arccos", "cosine", "linear"]

_CURVES = {
    "arccos": lambda done: 2 / math.pi * math.acos(done),
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done: 1 - done,
}


@dataclass(frozen=True)
class Schedule:
    """The rate rises from zero, holds, and falls to zero."""

    warmup: float = 0.05  # steps, or below 1 a share of them
    decay: float = 0.2  # the last share of the steps; it begins no sooner than the warm-up ends
    curve: Decay = "arccos"

    def __post_init__(self) -> None:
        check_share(self, "decay")
        if self.warmup < 0:
            raise ValueError(f"`warmup` must be 0 or more, not {self.warmup}.")

    def warmup_steps(self, steps: int) -> int:
        return round(self.warmup * steps if self.warmup < 1 else self.warmup)

    def factor(self, step: int, steps: int) -> float:
        """The share of the peak rate at a step, counted from 0."""
        warmup = self.warmup_steps(steps)
        start = max(warmup, (1 - self.decay) * steps)
        if step < warmup:
            return (step + 1) / warmup
        return (
            1.0 if step <= start else _CURVES[self.curve](min(1, (step - start) / (steps - start)))
        )


@dataclass(frozen=True)
class TrainingSettings:
    steps: int = 300
    batch: int = 16  # examples in a step, over all workers and accumulated passes
    accumulate: int = 1  # passes in a step
    optimizer: Chosen = field(default_factory=lambda: Chosen("adamw"))
    lr: float = 3e-3
    weight_decay: float = 0.1
    schedule: Schedule = field(default_factory=Schedule)
    clip: float | None = 1.0  # the largest norm of the gradient
    validate_every: int | None = None  # steps; by default a fifth of them
    dtype: Dtype = "float32"  # of the products; weights stay float32
    seed: int = 0

    def __post_init__(self) -> None:
        check_positive(self, "steps", "batch", "accumulate", "lr", "clip", "validate_every")
        if self.weight_decay < 0 or self.seed < 0:
            raise ValueError("`weight_decay` and `seed` must be 0 or more.")
        if self.batch % self.accumulate:
            raise ValueError(
                f"A `batch` of {self.batch} does not divide into {self.accumulate} passes. "
                "Change it or `accumulate`."
            )
