"""The Synaptic write: W' = W + B A, of rank r, for each of the FFN's three matrices."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from retentia.components.cortex.consolidation_settings import ConsolidationSettings
from retentia.components.models.layout import PROJECTIONS, GatedFFN


class SynapticWrite(nn.Module):
    """3·r·(d + d_ff) parameters. B starts at zero."""

    def __init__(self, ffn: GatedFFN, settings: ConsolidationSettings) -> None:
        super().__init__()
        self.left = nn.ParameterDict()  # B: [out, r]
        self.right = nn.ParameterDict()  # A: [r, in]
        for name in PROJECTIONS:
            outputs, inputs = getattr(ffn, name).weight.shape
            self.left[name] = nn.Parameter(torch.zeros(outputs, settings.width))
            self.right[name] = nn.Linear(inputs, settings.width, bias=False).weight

    def forward(self, ffn: GatedFFN, x: Tensor) -> Tensor:
        gate, up = self._project(ffn, "gate_proj", x), self._project(ffn, "up_proj", x)
        return self._project(ffn, "down_proj", ffn.act_fn(gate) * up)

    def delta(self) -> dict[str, Tensor]:
        left = {f"{name}.left": self.left[name] for name in PROJECTIONS}
        return left | {f"{name}.right": self.right[name] for name in PROJECTIONS}

    def _project(self, ffn: GatedFFN, name: str, x: Tensor) -> Tensor:
        left, right = self.left[name].to(x.dtype), self.right[name].to(x.dtype)
        return getattr(ffn, name)(x) + linear(linear(x, right), left)
