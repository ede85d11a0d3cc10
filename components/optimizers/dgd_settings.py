"""The settings of delta gradient descent."""

from dataclasses import dataclass

from retentia.components.naming import check_positive, check_share


@dataclass(frozen=True)
class DGDSettings:
    """Delta gradient descent, which also shrinks a matrix along each input.

    Args:
        lr: The learning rate for the matrices. Null takes the stage's.
        erase: Scales the shrinkage along the input. The paper's is 1.
    """

    lr: float | None = 1e-4
    erase: float = 1.0

    def __post_init__(self) -> None:
        check_positive(self, "lr")
        check_share(self, "erase")
