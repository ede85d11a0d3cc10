"""The defaults of the editor `synaptic`. Importing this does not import torch."""

from dataclasses import dataclass
from typing import Literal

from retentia.components.cortex.settings import STRUCTURAL_OPTIONS, EditorDefaults


@dataclass(frozen=True)
class SynapticSettings(EditorDefaults):
    """Cortex (arXiv 2610.20399) with its Synaptic write: low-rank products on the FFN's matrices.

    Args:
        width: The rank of each product.
        init: With `answers`, each row of A starts as a key for one token of the answer, and trains
            on whitened inputs; `width` grows until every token has one. That is for an edit of one
            fact in a dense FFN. Others take `linear`, the paper's start, which has no penalty. So a
            step then draws at least half as many nearby, and generic, examples as facts. If you
            choose `linear` yourself, raise `nearby_batch` and `generic_batch` too.
    """

    fixed = (*EditorDefaults.fixed, *STRUCTURAL_OPTIONS)

    write: str = "synaptic"
    init: Literal["linear", "answers"] = "answers"
