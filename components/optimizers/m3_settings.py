"""The settings of M3."""

from dataclasses import dataclass
from typing import Literal

from retentia.components.naming import check_positive


@dataclass(frozen=True)
class M3Settings:
    """M3: a fast and a slow orthogonalised momentum.

    Args:
        lr: The learning rate for the matrices. Null takes the stage's.
        mode: `ema` keeps moving averages. `literal` keeps sums that never decay, as the paper
            prints them.
        betas: The decay rates of M¹, V and M².
        alpha: The weight of the slow memory.
        period: f, the steps between updates of the slow memory.
        eps: Is added under the root.
    """

    lr: float | None = 3e-5
    mode: Literal["ema", "literal"] = "ema"
    betas: tuple[float, float, float] = (0.9, 0.999, 0.9)
    alpha: float = 0.3
    period: int = 16
    eps: float = 1e-8

    def __post_init__(self) -> None:
        check_positive(self, "lr", "period", "eps")
        if self.mode not in ("ema", "literal"):
            raise ValueError(f"`mode` must be ema or literal, not {self.mode}.")
        if len(self.betas) != 3 or not all(0 <= beta < 1 for beta in self.betas):
            raise ValueError("`betas` must be three numbers from 0 to below 1.")
        if self.mode == "literal" and not all(self.betas):
            raise ValueError("In the mode literal, `betas` scale the sums and must be above 0.")
        if not self.alpha >= 0:
            raise ValueError(f"`alpha` must be 0 or more, not {self.alpha}.")
