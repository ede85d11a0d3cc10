"""The settings of delta momentum."""

from dataclasses import dataclass

from retentia.components.naming import check_positive, check_share


@dataclass(frozen=True)
class DeltaMomentumSettings:
    """Momentum that forgets along the new gradient.

    Args:
        lr: The learning rate for the matrices. Null takes the stage's.
        momentum: α, the momentum's decay.
        erase: c, how much is forgotten. At 0 this is heavy-ball momentum.
    """

    lr: float | None = 0.1
    momentum: float = 0.9
    erase: float = 0.5

    def __post_init__(self) -> None:
        check_positive(self, "lr")
        check_share(self, "momentum", "erase")
        if self.erase > self.momentum:
            raise ValueError(
                f"An `erase` of {self.erase} could reverse the momentum. "
                f"Keep it at most `momentum`, which is {self.momentum}."
            )
