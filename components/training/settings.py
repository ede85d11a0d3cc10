"""How a model is trained, whatever it learns. Importing this does not import torch."""

import math
from dataclasses import dataclass, field
from typing import Literal

from retentia.components.models.precision import Dtype
from retentia.components.naming import Chosen, Count, CountOrZero, Positive, Settings, Share, Weight

Decay = Literal["arccos", "cosine", "linear"]

_CURVES = {
    "arccos": lambda done: 2 / math.pi * math.acos(done),
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done: 1 - done,
}


@dataclass(frozen=True)
class Schedule(Settings):
    """The rate rises from zero, holds, and falls to zero."""

    warmup: Weight = 0.05  # steps, or below 1 a share of them
    decay: Share = 0.2  # the last share of the steps; it begins no sooner than the warm-up ends
    curve: Decay = "arccos"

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
class TrainingSettings(Settings):
    """The options that the training stages share.

    Args:
        steps: Updates of the weights.
        batch: Examples in a step, over all workers and passes.
        accumulate: The passes into which a step is split, to save memory.
        optimizer: A name, or {name, options}.
        lr: The peak learning rate, of all weights for which the optimizer has none of its own.
        weight_decay: Of matrices; vectors do not decay.
        schedule: `warmup` (steps, or a share of them), `decay` (the last share) and its `curve`.
        clip: The largest norm of the gradient; null for no limit.
        validate_every: In steps; by default a fifth of them. The first and last are always scored.
        dtype: Of the products and the residual state. Weights are float32.
        seed: Decides the first weights and the order of the examples.
    """

    steps: Count = 300
    batch: Count = 16
    accumulate: Count = 1
    optimizer: Chosen = field(default_factory=lambda: Chosen("adamw"))
    lr: Positive = 3e-3
    weight_decay: Weight = 0.1
    schedule: Schedule = field(default_factory=Schedule)
    clip: Positive | None = 1.0
    validate_every: Count | None = None
    dtype: Dtype = "float32"
    seed: CountOrZero = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.batch % self.accumulate:
            raise ValueError(
                f"A `batch` of {self.batch} does not divide into {self.accumulate} passes. "
                "Change it or `accumulate`."
            )
