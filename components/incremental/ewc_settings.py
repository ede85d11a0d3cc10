"""The settings of elastic weight consolidation. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.models.layer_ranges import check_layers
from retentia.components.naming import Count, Positive, Settings, Weight


@dataclass(frozen=True)
class EWCSettings(Settings):
    """Elastic weight consolidation.

    Args:
        strength: λ. 0 is plain fine-tuning.
        lr: Adam's learning rate.
        epochs: Passes over each group's examples.
        batch: Examples per step.
        layers: The layers whose FFNs are trained.
    """

    strength: Weight = 1e4
    lr: Positive = 3e-4
    epochs: Count = 1
    batch: Count = 4
    layers: str = "60%:90%"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_layers(self.layers)
