"""Multi-head latent attention (MLA, arXiv 2405.04434). Only the latent and one key are cached."""

import torch
from torch import Tensor

from retentia.components.backbone.blocks import Norm, linear, split_heads
from retentia.components.backbone.interface import Reading, RetentiaConfig
from retentia.components.backbone.mixers.attention import SoftmaxMixer
from retentia.components.backbone.mixers.mla_settings import LatentAttentionSettings


class LatentAttention(SoftmaxMixer):
    def __init__(
        self, config: RetentiaConfig, layer: int, settings: LatentAttentionSettings
    ) -> None:
        super().__init__(config, layer, settings)
        width, heads = config.hidden_size, settings.heads
        query_rank, self.rank = settings.ranks(width)
        self.rope_size = settings.rope_size
        self.query_down = linear(width, query_rank)
        self.query_norm = Norm(query_rank, config.rms_norm_eps)
        self.query_up = linear(query_rank, heads * (self.size + self.rope_size))
        self.latent_down = linear(width, self.rank + self.rope_size)
        self.latent_norm = Norm(self.rank, config.rms_norm_eps)
        self.latent_up = linear(self.rank, heads * 2 * self.size)

    def forward(self, x: Tensor, reading: Reading) -> Tensor:
        parts = [self.rank, self.rope_size]
        query = self.query_up(self.query_norm(self.query_down(x)))
        query, query_rope = split_heads(query, self.size + self.rope_size).split(
            [self.size, self.rope_size], dim=-1
        )
        latent, key_rope = self.latent_down(x)[:, None].split(parts, dim=-1)  # [B, 1, T, ·]
        latent = self.latent_norm(latent)
        query_rope, key_rope = self.rotate(reading, query_rope, key_rope)
        if reading.cache is not None:  # as two halves, since keys and values are kept in one shape
            halves = torch.cat([latent, key_rope], dim=-1).chunk(2, dim=-1)
            stored = torch.cat(reading.cache.update(*halves, self.layer), dim=-1)
            latent, key_rope = stored.split(parts, dim=-1)
        key, value = split_heads(self.latent_up(latent[:, 0]), 2 * self.size).chunk(2, dim=-1)
        key = torch.cat([key, key_rope.expand(-1, key.shape[1], -1, -1)], dim=-1)
        return self.attend(x, torch.cat([query, query_rope], dim=-1), key, value, reading)
