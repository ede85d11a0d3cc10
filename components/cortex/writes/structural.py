"""The Structural write: k new FFN channels, F'(x) = F(x) + D [(U x) ⊙ act(G x)]."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from retentia.components.cortex.consolidation_settings import ConsolidationSettings
from retentia.components.models.layout import GatedFFN

_COPY_NOISE = 0.1  # as a share of the copied weights' spread


class StructuralWrite(nn.Module):
    """3·k·d parameters. D starts at zero, so the new channels start silent."""

    def __init__(self, ffn: GatedFFN, settings: ConsolidationSettings) -> None:
        super().__init__()
        channels, hidden = ffn.up_proj.weight.shape
        if settings.init == "copy":
            sampled = torch.randperm(channels)[torch.arange(settings.width) % channels]
            old = [x.weight.detach()[sampled].float().cpu() for x in (ffn.gate_proj, ffn.up_proj)]
            start = torch.cat(old)
            start += _COPY_NOISE * start.std() * torch.randn_like(start)
        else:
            start = nn.Linear(hidden, 2 * settings.width, bias=False).weight.detach()
        self.gate_up = nn.Parameter(start)  # [2k, d]: G above U, for one product
        self.down = nn.Parameter(torch.zeros(hidden, settings.width))  # [d, k]

    def forward(self, ffn: GatedFFN, x: Tensor) -> Tensor:
        gate, up = linear(x, self.gate_up.to(x.dtype)).chunk(2, dim=-1)  # [..., k] each
        return ffn(x) + linear(ffn.act_fn(gate) * up, self.down.to(x.dtype))

    def delta(self) -> dict[str, Tensor]:
        gate, up = self.gate_up.chunk(2)
        return {
            "gate_proj.channels": gate.clone(),
            "up_proj.channels": up.clone(),
            "down_proj.channels": self.down,
        }
