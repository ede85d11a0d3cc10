"""The settings of delta momentum."""

from dataclasses import dataclass

from retentia.components.naming import Positive, Settings, Share


@dataclass(frozen=True)
class DeltaMomentumSettings(Settings):
    """Momentum that forgets along the new gradient.

    Args:
        lr: The learning rate for the matrices. Null takes the stage's.
        momentum: α, the momentum's decay.
        erase: c, how much is forgotten. At 0 this is heavy-ball momentum.
    """

    lr: Positive | None = 0.1
    momentum: Share = 0.9
    erase: Share = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.erase > self.momentum:
            raise ValueError(
                f"An `erase` of {self.erase} could reverse the momentum. "
                f"Keep it at most `momentum`, which is {self.momentum}."
            )
