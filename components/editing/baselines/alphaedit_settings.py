"""AlphaEdit's settings. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.editing.baselines.locating_settings import ValueSettings
from retentia.components.models.layer_ranges import check_layers
from retentia.components.naming import (
    Positive,
    PositiveShare,
)


@dataclass(frozen=True)
class AlphaEditSettings(ValueSettings):
    """AlphaEdit (arXiv 2410.02355): MEMIT's update, within the null space of preserved keys.

    The update is R Kᵀ P (K_p K_pᵀ P + K Kᵀ P + αI)⁻¹, where P projects on C's null space and K_p
    are the keys of earlier edits. See `rome` for the keys, and for the departures from the paper.

    Each edit solves a system over all earlier keys, so its cost grows along a sequence.

    Args:
        layers: The edited layers, as START:STOP in layers or in percent of the depth.
        null_share: The share of C's eigenvectors, from the smallest up, that span the null space.
        threshold: Takes the place of `null_share`: the eigenvalues below it, as in the paper.
        ridge: Weighs the update's squared norm, as a share of a projected key's.
    """

    layers: str = "25%:33%"
    null_share: PositiveShare = 0.5
    threshold: Positive | None = None
    ridge: Positive = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        check_layers(self.layers)
