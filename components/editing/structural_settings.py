"""The defaults of the editor `structural`. Importing this does not import torch."""

from dataclasses import dataclass
from typing import Literal

from retentia.components.cortex.settings import EditorDefaults
from retentia.components.naming import Count, CountOrZero, Positive


@dataclass(frozen=True)
class StructuralSettings(EditorDefaults):
    """Cortex (arXiv 2610.20399) with its Structural write: new FFN channels, all of them trained.

    Args:
        width: New channels per layer.
    """

    init: Literal["linear", "sample", "copy", "answers"] = "answers"
    guard: bool = True
    lr: Positive = 3e-2
    steps: Count = 30
    fact_batch: Count = 8
    nearby_batch: CountOrZero = 1
    generic_batch: CountOrZero = 1
    kept_tokens: Count | None = 32
    replay_batch: CountOrZero = 1
    certain_answer: bool = True
