"""The settings of deep momentum."""

from dataclasses import dataclass

from retentia.components.naming import check_positive, check_share


@dataclass(frozen=True)
class DeepMomentumSettings:
    """Momentum plus a two-layer network on the gradient's rows.

    Args:
        lr: The learning rate for the matrices. Null takes the stage's.
        momentum: α, the momentum's decay.
        hidden: h, the network's width. At 0 this is heavy-ball momentum.
        orthogonalise: Step by lr · NS(N(g)).
        seed: Decides the network's first layer.
    """

    lr: float | None = 0.03
    momentum: float = 0.9
    hidden: int = 16
    orthogonalise: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        check_positive(self, "lr")
        check_share(self, "momentum")
        if self.hidden < 0 or self.seed < 0:
            raise ValueError("`hidden` and `seed` must be 0 or more.")
