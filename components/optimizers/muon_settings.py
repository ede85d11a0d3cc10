"""The settings of Muon."""

from dataclasses import dataclass

from retentia.components.naming import check_positive, check_share


@dataclass(frozen=True)
class MuonSettings:
    """Muon: orthogonalised momentum, scaled to the size of AdamW's steps.

    Args:
        lr: The learning rate for the matrices. Null takes the stage's.
        momentum: The momentum's decay.
        nesterov: Use Nesterov's form of momentum.
    """

    lr: float | None = None
    momentum: float = 0.95
    nesterov: bool = True

    def __post_init__(self) -> None:
        check_positive(self, "lr")
        check_share(self, "momentum")
