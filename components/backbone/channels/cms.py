"""The continuum memory system (CMS, arXiv 2512.24695, section 7): one MLP for each period.

This holds the levels' initial weights. `components.streaming` updates them in context.
"""

import torch
from torch import Tensor, nn

from retentia.components.backbone.blocks import Norm, SwiGLU
from retentia.components.backbone.channels.cms_settings import ContinuumSettings
from retentia.components.backbone.interface import ChannelMixer, RetentiaConfig
from retentia.components.models.ffn import ffn_projections

# With a higher start or pace, the levels take over recall before the mixer has learnt it.
_START, _PACE = 0.1, 2.0


class Gain(nn.Module):
    """A trained factor above zero."""

    def __init__(self) -> None:
        super().__init__()
        self.log = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        return x * (_START * (_PACE * self.log).exp()).to(x.dtype)


class Continuum(ChannelMixer):
    normalises = True

    def __init__(self, config: RetentiaConfig, layer: int, settings: ContinuumSettings) -> None:
        super().__init__()
        self.settings, count = settings, len(settings.periods)
        self.edited = f"levels.{count - 1}"  # editors write to the slowest, and may widen it
        self.channels = settings.channels(config.hidden_size, layer)
        vars(config).setdefault("level_size", config.intermediate_size)
        widths = [*[config.level_size] * (count - 1), config.intermediate_size]
        self.levels = nn.ModuleList(SwiGLU(config, width=width) for width in widths)
        apart = settings.variant == "independent"
        self.shares = nn.Parameter(torch.ones(count)) if apart else None
        norms = (
            Norm(config.hidden_size, config.rms_norm_eps) for _ in range(1 if apart else count)
        )
        self.norms = nn.ModuleList(norms)
        names = [f"{x}_{i}" for i, ffn in enumerate(self.levels) for x in ffn_projections(ffn)]
        learned = settings.learn_rate and config.format > 2
        self.gains = nn.ModuleDict({name: Gain() for name in names if learned})

    def forward(self, x: Tensor) -> Tensor:
        total = torch.zeros_like(x)
        if self.shares is None:
            for norm, level in zip(self.norms, self.levels, strict=True):
                total = total + level(norm(x + total))  # h ← h + MLP(RMSNorm(h))
            return total
        normalised = self.norms[0](x)
        for share, level in zip(self.shares, self.levels, strict=True):
            total = total + share * level(normalised)
        return total
