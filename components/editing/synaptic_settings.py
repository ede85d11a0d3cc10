"""The defaults of the editor `synaptic`. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.cortex.settings import STRUCTURAL_OPTIONS, EditorDefaults


@dataclass(frozen=True)
class SynapticSettings(EditorDefaults):
    """Cortex (arXiv 2610.20399) with its Synaptic write: low-rank products on the FFN's matrices.

    Args:
        width: The rank of each product.
    """

    fixed = (*EditorDefaults.fixed, *STRUCTURAL_OPTIONS)

    write: str = "synaptic"
