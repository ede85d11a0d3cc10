"""The settings of Hope-Attention as a classifier. Importing this does not import torch."""

from dataclasses import dataclass
from typing import Literal

from retentia.components.naming import Count
from retentia.components.streaming.level_settings import ConversionSettings


@dataclass(frozen=True)
class HopeSettings(ConversionSettings):
    """Hope-Attention as a classifier, with a level for each of `periods`.

    Args:
        targets: The tokens that the levels learn to predict.
        prompt_tokens: Attention also sees the prompt that `icl` makes of so many tokens.
    """

    rate: float = 0.3
    layers: str = "60%:90%"
    targets: Literal["label", "example"] = "label"
    prompt_tokens: Count | None = None
