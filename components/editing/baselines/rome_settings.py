"""ROME's settings. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.editing.baselines.locating_settings import ValueSettings
from retentia.components.models.layer_ranges import check_layer
from retentia.components.naming import (
    Positive,
)


@dataclass(frozen=True)
class RomeSettings(ValueSettings):
    """ROME (arXiv 2202.05262): a rank-one update of one FFN's down projection.

    A fact's key k is the projection's input at the subject's last token. A search finds the vector
    δ that, added there, makes the model give the answer. With C = E[k kᵀ] from `edit.statistics`,
    the update is δ (C⁻¹k)ᵀ / (kᵀC⁻¹k). A batch goes fact by fact. The subject must occur in the
    question.

    ROME, MEMIT and AlphaEdit depart from their papers in these ways:

    - Sizes are relative, so that one default fits models of any scale. Adam's betas are 0.8 and
      0.9.
    - C comes from far fewer tokens, and is damped. The search has fewer prefixes and steps.
    - One mean key serves on both sides of the update. A context in which the subject is the very
      first token is left out, as that key is the attention sink's.
    - The search ignores sliding windows, so it is inexact for a prompt that is longer than one.
    - Where a norm follows the FFN (Gemma 2 and 3, OLMo 2), MEMIT and AlphaEdit seek δ anew at each
      layer, which multiplies their time by the number of layers.
    - MEMIT and AlphaEdit drop an earlier key when a later edit asks the same question.

    Args:
        layer: The edited layer: its number from 0, or a share of the depth such as `20%`.
        clamp: The longest change of the value W k*, as a multiple of that value's own length.
        damping: Added to the diagonal of C, as a share of its median entry there.
    """

    layer: int | str = "30%"
    clamp: Positive = 4.0
    damping: Positive = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        check_layer(self.layer)
