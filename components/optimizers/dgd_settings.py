"""The settings of delta gradient descent."""

from dataclasses import dataclass

from retentia.components.naming import Positive, Settings, Share


@dataclass(frozen=True)
class DGDSettings(Settings):
    """Delta gradient descent, which also shrinks a matrix along each input.

    Args:
        lr: The learning rate for the matrices. Null takes the stage's.
        erase: Scales the shrinkage along the input. The paper's is 1.
    """

    lr: Positive | None = 1e-4
    erase: Share = 1.0
