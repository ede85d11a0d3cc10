"""The settings of the mixers with one matrix for a memory."""

from dataclasses import dataclass
from typing import Annotated

from retentia.components.backbone.mixers.head_settings import HeadSettings
from retentia.components.naming import Bounds, Count


@dataclass(frozen=True)
class LinearAttentionSettings(HeadSettings):
    """Linear attention (arXiv 2006.16236).

    Args:
        chunk: Tokens computed at once, which changes only the speed.
    """

    chunk: Count = 64


@dataclass(frozen=True)
class DeltaNetSettings(LinearAttentionSettings):
    """DeltaNet (arXiv 2406.06484).

    Args:
        beta_max: The largest β. 2 allows negative eigenvalues, which parity needs (arXiv
            2411.12537).
    """

    beta_max: Annotated[float, Bounds("a number above 0, up to 2", gt=0, le=2)] = 1.0


@dataclass(frozen=True)
class CombaSettings(LinearAttentionSettings):
    """Comba (arXiv 2506.02475).

    It decays before it erases, S ← α S (I − c₁ β k kᵀ) + β v kᵀ, as in flash-linear-attention. A
    model with `format: 1` in its config keeps the rule S (α I − c₁ β k kᵀ) that it was trained
    with.
    """
