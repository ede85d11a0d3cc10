"""The Structural write: k new FFN channels, F'(x) = F(x) + D [(U x) ⊙ act(G x)]."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from retentia.components.cortex.consolidation_settings import ConsolidationSettings
from retentia.components.models.layout import GatedFFN

_COPY_NOISE = 0.1  # as a share of the copied weights' spread
_RIDGE = 0.1  # directions with less than this share of the mean variance are not raised further
_PACE = 0.3  # whitened weights move this much slower, so that one learning rate suits every write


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
        self.basis: Tensor | None  # [d, d]: W
        self.register_buffer("basis", None, persistent=False)

    def whiten(self, inputs: Tensor) -> None:
        """From now on train G and U as G' W and U' W, where W whitens `inputs` [N, d].

        A few directions hold most of the variance of an FFN's input, and nearly every token shares
        them. Steps along them change every reply and tell no fact from another. So
        W ∝ (C / c + ridge · I)^(-1/2), where C holds the second moments and c is its mean
        eigenvalue. W brings the inputs to unit scale, and is folded into the delta.
        """
        moments = inputs.float().T @ inputs.float() / len(inputs)
        values, vectors = torch.linalg.eigh(moments)
        factors = (values.clamp(min=0) / values.mean() + _RIDGE).rsqrt()
        factors *= (values * factors.square()).mean().rsqrt()
        self.gate_up.data /= _PACE
        self.basis = (vectors * factors @ vectors.T).to(self.gate_up.device)

    def forward(self, ffn: GatedFFN, x: Tensor) -> Tensor:
        return ffn(x) + linear(self._channels(ffn, x), self._down().to(x.dtype))

    def loudness(self, ffn: GatedFFN, x: Tensor) -> Tensor:
        """[N]: the squared length of what the write adds for each of `x` [N, d]."""
        channels, down = self._channels(ffn, x).float(), self._down()
        return (channels @ (down.T @ down) * channels).sum(dim=-1)

    def delta(self) -> dict[str, Tensor]:
        gate, up = self._gate_up().chunk(2)
        return {
            "gate_proj.channels": gate.clone(),
            "up_proj.channels": up.clone(),
            "down_proj.channels": self._down(),
        }

    def _channels(self, ffn: GatedFFN, x: Tensor) -> Tensor:
        gate, up = linear(x, self._gate_up().to(x.dtype)).chunk(2, dim=-1)  # [..., k] each
        return ffn.act_fn(gate) * up

    def _gate_up(self) -> Tensor:
        return self.gate_up if self.basis is None else _PACE * self.gate_up @ self.basis

    def _down(self) -> Tensor:
        return self.down if self.basis is None else _PACE * self.down
