"""The settings of multi-head latent attention."""

from dataclasses import dataclass
from typing import Any

from retentia.components.backbone.mixers.attention_settings import SoftmaxSettings
from retentia.components.naming import Count


@dataclass(frozen=True)
class LatentAttentionSettings(SoftmaxSettings):
    """Multi-head latent attention.

    Args:
        query_rank: The latent of the queries. By default half the model's width.
        key_rank: The latent of keys and values. By default a quarter of the width.
        rope_size: The size of a query's rotated part, and of the one key that all heads share.
    """

    head_gates: bool = True
    query_rank: Count | None = None
    key_rank: Count | None = None
    rope_size: Count = 16

    def ranks(self, width: int) -> tuple[int, int]:
        return self.query_rank or -(-width // 2), self.key_rank or -(-width // 8) * 2

    def describe(self, width: int, layers: int) -> dict[str, Any]:
        if self.rope_size % 2 or self.ranks(width)[1] % 2:
            raise ValueError("`rope_size` and `key_rank` must be even.")
        return super().describe(width, layers)
