"""The levels that a translator learns in. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.streaming.level_settings import ConversionSettings


@dataclass(frozen=True)
class TranslationLevels(ConversionSettings):
    """There is a level for each of `periods`."""

    rate: float = 0.3
    layers: str = "60%:90%"
