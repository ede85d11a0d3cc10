"""The settings of the editor `cms`. Importing this does not import torch."""

from dataclasses import dataclass
from typing import Literal

from retentia.components.naming import Count
from retentia.components.streaming.level_settings import ConversionSettings


@dataclass(frozen=True)
class ContinuumEditorSettings(ConversionSettings):
    """Reads each record through the levels of a CMS, and keeps their offsets.

    The Nested Learning paper does not use a CMS as an editor. Nothing in it protects other
    knowledge, and at a rate that writes a fact it destroys most of that.

    Args:
        readings: How often the records are read.
        targets: `context` learns from the passage, the question and the answer; `answer` from a
            fact's answer alone.
        rank: How many directions of each offset are kept. Null keeps all.
    """

    periods: tuple[int, ...] = (16, 32, 64)
    rate: float = 1.6
    layers: str = "60%:85%"
    readings: Count = 2
    targets: Literal["context", "answer"] = "context"
    rank: Count | None = 32
