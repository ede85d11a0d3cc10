"""MEMIT's settings. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.editing.baselines.locating_settings import ValueSettings
from retentia.components.models.layer_ranges import check_layers
from retentia.components.naming import (
    Positive,
)


@dataclass(frozen=True)
class MemitSettings(ValueSettings):
    """MEMIT (arXiv 2210.07229): least-squares updates, spread over several layers.

    The update is R Kᵀ (λC + K Kᵀ)⁻¹ for all keys K at once, where R is a layer's equal share of
    what is still missing. See `rome` for the keys, and for the departures from the paper.

    Args:
        layers: The edited layers, as START:STOP in layers or in percent of the depth.
        preservation: The weight λ of the preserved keys, as a multiple of the FFN's width.
        damping: Added to the diagonal of C, as a share of its median entry there.
        earlier_keys: In a sequence, preserve the keys of earlier edits too (arXiv 2605.26670).
    """

    layers: str = "25%:33%"
    preservation: Positive = 1.0
    damping: Positive = 0.01
    earlier_keys: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_layers(self.layers)
