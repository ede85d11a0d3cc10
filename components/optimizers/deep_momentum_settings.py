"""The settings of deep momentum."""

from dataclasses import dataclass

from retentia.components.naming import CountOrZero, Positive, Settings, Share


@dataclass(frozen=True)
class DeepMomentumSettings(Settings):
    """Momentum plus a two-layer network on the gradient's rows.

    Args:
        lr: The learning rate for the matrices. Null takes the stage's.
        momentum: α, the momentum's decay.
        hidden: h, the network's width. At 0 this is heavy-ball momentum.
        orthogonalise: Step by lr · NS(N(g)).
        seed: Decides the network's first layer.
    """

    lr: Positive | None = 0.03
    momentum: Share = 0.9
    hidden: CountOrZero = 16
    orthogonalise: bool = False
    seed: CountOrZero = 0
