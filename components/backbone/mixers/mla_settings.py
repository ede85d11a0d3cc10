"""The settings of multi-head latent attention."""

from dataclasses import dataclass
from typing import Any

from retentia.components.backbone.mixers.attention_settings import SoftmaxSettings
from retentia.components.naming import check_positive


@dataclass(frozen=True)
class LatentAttentionSettings(SoftmaxSettings):
    """Multi-head latent attention.

    Args:
        query_rank: The latent of the queries. By default half the model's width.
        key_rank: The latent of keys and values. By default a quarter of the width.
        rope_size: The size of a query's rotated part, and of the one key that all heads share.
    """

    head_gates: bool = True
    query_rank: int | None = None
    key_rank: int | None = None
    rope_size: int = 16

    def ranks(self, width: int) -> tuple[int, int]:
        return self.query_rank or -(-width // 2), self.key_rank or -(-width // 8) * 2

    def describe(self, width: int, layers: int) -> dict[str, Any]:
        check_positive(self, "query_rank", "key_rank", "rope_size")
        if self.rope_size % 2 or self.ranks(width)[1] % 2:
            raise ValueError("`rope_size` and `key_rank` must be even.")
        return super().describe(width, layers)
