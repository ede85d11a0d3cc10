"""The settings of Muon."""

from dataclasses import dataclass

from retentia.components.naming import Positive, Settings, Share


@dataclass(frozen=True)
class MuonSettings(Settings):
    """Muon: orthogonalised momentum, scaled to the size of AdamW's steps.

    Args:
        lr: The learning rate for the matrices. Null takes the stage's.
        momentum: The momentum's decay.
        nesterov: Use Nesterov's form of momentum.
    """

    lr: Positive | None = None
    momentum: Share = 0.95
    nesterov: bool = True
