"""The settings of M3."""

from dataclasses import dataclass
from typing import Literal

from retentia.components.naming import Count, Positive, Settings, Weight


@dataclass(frozen=True)
class M3Settings(Settings):
    """M3: a fast and a slow orthogonalised momentum.

    Its step grows as gradients shrink, so Muon's rate does not carry over.

    Args:
        lr: The learning rate for the matrices. Null takes the stage's.
        mode: `ema` keeps moving averages. `literal` keeps sums that never decay, as the paper
            prints them.
        betas: The decay rates of M¹, V and M².
        alpha: The weight of the slow memory.
        period: f, the steps between updates of the slow memory.
        eps: Is added under the root.
    """

    lr: Positive | None = 3e-5
    mode: Literal["ema", "literal"] = "ema"
    betas: tuple[float, float, float] = (0.9, 0.999, 0.9)
    alpha: Weight = 0.3
    period: Count = 16
    eps: Positive = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.betas) != 3 or not all(0 <= beta < 1 for beta in self.betas):
            raise ValueError("`betas` must be three numbers from 0 to below 1.")
        if self.mode == "literal" and not all(self.betas):
            raise ValueError("In the mode literal, `betas` scale the sums and must be above 0.")
