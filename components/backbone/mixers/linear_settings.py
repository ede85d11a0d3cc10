"""The settings of the mixers with one matrix for a memory."""

from dataclasses import dataclass

from retentia.components.backbone.mixers.head_settings import HeadSettings
from retentia.components.naming import check_positive


@dataclass(frozen=True)
class LinearAttentionSettings(HeadSettings):
    """Linear attention (arXiv 2006.16236).

    Args:
        chunk: Tokens computed at once, which changes only the speed.
    """

    chunk: int = 64

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive(self, "chunk")


@dataclass(frozen=True)
class DeltaNetSettings(LinearAttentionSettings):
    """DeltaNet (arXiv 2406.06484).

    Args:
        beta_max: The largest β. 2 allows negative eigenvalues, which parity needs (arXiv
            2411.12537).
    """

    beta_max: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.beta_max <= 2:
            raise ValueError(f"`beta_max` must be above 0 and at most 2, not {self.beta_max}.")


@dataclass(frozen=True)
class CombaSettings(LinearAttentionSettings):
    """Comba (arXiv 2506.02475)."""
