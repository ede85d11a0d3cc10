"""The self-referential weight matrix (arXiv 2202.05780), which writes its own update.

[y, q, k, b] = W x        W ← W + sigmoid(b) W (f(q) − f(k)) f(k)ᵀ        f = softmax
"""

import torch
from torch import Tensor, nn

from retentia.components.backbone.blocks import linear, output_projection, precise, split_heads
from retentia.components.backbone.interface import RecurrentMixer, RetentiaConfig, States
from retentia.components.backbone.mixers.head_settings import HeadSettings


class SRWM(RecurrentMixer):
    def __init__(self, config: RetentiaConfig, layer: int, settings: HeadSettings) -> None:
        super().__init__(layer)
        self.size = size = settings.size(config.hidden_size)
        self.blocks = [size, size, size, 4]  # each has its own b
        self.in_proj = linear(config.hidden_size, settings.heads * size)
        self.initial = nn.Parameter(torch.randn(settings.heads, 3 * size + 4, size) / size**0.5)
        self.o_proj = output_projection(settings.heads * size, config)

    def scan(self, x: Tensor, states: States, position: int) -> Tensor:
        inputs, outputs = split_heads(precise(self.in_proj(x)), self.size), []
        matrix = states["memory"].get("matrix", precise(self.initial))
        block_of_row = torch.arange(4).repeat_interleave(torch.tensor(self.blocks)).to(x.device)
        with torch.autocast(x.device.type, enabled=False):
            for token in inputs[..., None].unbind(2):  # [B, H, e, 1]
                y, query, key, rates = (matrix @ token).split(self.blocks, dim=2)
                key = key.softmax(2)
                change = rates.sigmoid()[:, :, block_of_row] * (matrix @ (query.softmax(2) - key))
                matrix = matrix.addcmul(change, key.mT)
                outputs.append(y.flatten(1))
        states["memory"]["matrix"] = matrix
        return self.o_proj(torch.stack(outputs, dim=1).to(x.dtype))
