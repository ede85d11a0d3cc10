"""MEMIT's settings. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.editing.baselines.locating_settings import ValueSettings
from retentia.components.models.layer_ranges import check_layers


@dataclass(frozen=True)
class MemitSettings(ValueSettings):
    """Those of `ValueSettings`, and the following.

    Args:
        layers: The edited layers, as START:STOP in layers or in percent of the depth.
        preservation: The weight λ of the preserved keys, as a multiple of the FFN's width.
        damping: Added to the diagonal of C, as a share of its median entry there.
    """

    layers: str = "25%:33%"
    preservation: float = 1.0
    damping: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        check_layers(self.layers)
        self._require_positive("preservation", "damping")
