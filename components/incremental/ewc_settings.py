"""The settings of elastic weight consolidation. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.models.layer_ranges import check_layers
from retentia.components.naming import check_positive


@dataclass(frozen=True)
class EWCSettings:
    """Elastic weight consolidation.

    Args:
        strength: λ. 0 is plain fine-tuning.
        lr: Adam's learning rate.
        epochs: Passes over each group's examples.
        batch: Examples per step.
        layers: The layers whose FFNs are trained.
    """

    strength: float = 1e4
    lr: float = 3e-4
    epochs: int = 1
    batch: int = 4
    layers: str = "60%:90%"

    def __post_init__(self) -> None:
        check_positive(self, "lr", "epochs", "batch")
        check_layers(self.layers)
        if self.strength < 0:
            raise ValueError(f"`strength` must be 0 or more, not {self.strength}.")
