"""The defaults of the editor `structural`. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.cortex.settings import EditorDefaults
from retentia.components.naming import Positive


@dataclass(frozen=True)
class StructuralSettings(EditorDefaults):
    """Cortex (arXiv 2610.20399) with its Structural write: new FFN channels, all of them trained.

    Args:
        width: New channels per layer.
    """

    lr: Positive = 3e-2
