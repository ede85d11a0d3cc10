"""The defaults of the editors that are Cortex. Importing this does not import torch.

No editor imports this, so a new default for one of them leaves the others' results cached.
"""

from dataclasses import dataclass

from retentia.components.cortex.settings import STRUCTURAL_OPTIONS, CortexSettings
from retentia.components.naming import Count, CountOrZero, Positive


@dataclass(frozen=True)
class _OneAtATime(CortexSettings):
    """A small write and small steps, as an edit is mostly of one record."""

    fixed = ("write", "seed")

    width: Count = 4
    layers: str = "75%:"
    steps: Count = 20
    fact_batch: Count = 4
    nearby_batch: CountOrZero = 2
    generic_batch: CountOrZero = 2
    kept_tokens: Count | None = 8


@dataclass(frozen=True)
class StructuralSettings(_OneAtATime):
    """Cortex (arXiv 2610.20399) with its Structural write: new FFN channels, all of them trained.

    Args:
        width: New channels per layer.
    """

    lr: Positive = 3e-2


@dataclass(frozen=True)
class SynapticSettings(_OneAtATime):
    """Cortex (arXiv 2610.20399) with its Synaptic write: low-rank products on the FFN's matrices.

    Args:
        width: The rank of each product.
    """

    fixed = (*_OneAtATime.fixed, *STRUCTURAL_OPTIONS)

    write: str = "synaptic"


@dataclass(frozen=True)
class LoraKlSettings(SynapticSettings):
    """The Cortex paper's control: its data, loss and replay, on LoRA over attention and FFN."""

    attention: bool = True
