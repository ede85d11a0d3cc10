"""Hyper-connections (HC, arXiv 2409.19606): unconstrained gates and mixing, stream by stream."""

import torch
from torch import Tensor, nn

from retentia.components.backbone.interface import RetentiaConfig
from retentia.components.backbone.residuals.hc_settings import HCSettings
from retentia.components.backbone.residuals.streams import Gates, HyperConnection, stream_logits


class HC(HyperConnection):
    """It starts as a plain residual: one stream is read, all are written, and M = I."""

    def __init__(self, config: RetentiaConfig, settings: HCSettings) -> None:
        super().__init__(config.hidden_size, settings.streams)
        self.eps, self.mixes = config.rms_norm_eps, settings.mix == "free"
        count, n = 2 * config.num_hidden_layers, settings.streams
        # For each sublayer, the rows are t_r, t_w and then T_m.
        self.projections = nn.ParameterList(
            torch.zeros(2 + n * self.mixes, self.width) for _ in range(count)
        )
        self.scales = nn.ParameterList(torch.full((2 + self.mixes,), 0.01) for _ in range(count))
        identity = torch.eye(n)
        rest = [torch.ones(n), *(identity if self.mixes else ())]
        self.biases = nn.ParameterList(torch.cat([identity[x % n], *rest]) for x in range(count))

    def gates(self, index: int, state: Tensor) -> Gates:
        dynamic = stream_logits(state, self.projections[index], self.eps).tanh().mT  # [N, P, n]
        scale, bias = self.scales[index], self.biases[index].view(-1, self.streams)
        read, write = (scale[row] * dynamic[:, row] + bias[row] for row in (0, 1))
        return Gates(read, write, scale[2] * dynamic[:, 2:] + bias[2:] if self.mixes else None)
