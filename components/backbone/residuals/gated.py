"""mHC (arXiv 2512.24880), identityHC and SimpleHC (arXiv 2611.05984), with their ablations.

    read = sigmoid(z_r)      write = 2 sigmoid(z_w)      M = I, Sinkhorn(z_m) or I + z_m

The logits are z = a r Φᵀx + b, from the state x at the entry of a group of K sublayers.
"""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from retentia.components.backbone.interface import RetentiaConfig, Sublayer
from retentia.components.backbone.residuals.gated_settings import GateKind, SimpleHCSettings
from retentia.components.backbone.residuals.streams import Gates, HyperConnection, stream_logits
from retentia.kernels.hyper_connections.dispatch import grouped_connection, mixed_connection
from retentia.kernels.hyper_connections.reference import GateWeights, gate_logits, sinkhorn


class GateMap(nn.Module):
    """Φ, a and b of one gate. Φ is not zero, or the streams would stay equal for ever."""

    def __init__(self, kind: GateKind, logits: int, streams: int, width: int, eps: float) -> None:
        super().__init__()
        self.by_stream, self.eps = kind == "stream", eps
        shape = (1, width) if self.by_stream else (logits, streams * width)
        self.projection = nn.Parameter(0.006 * torch.randn(shape))
        self.scale = nn.Parameter(torch.full((1,), 0.01))
        self.bias = nn.Parameter(torch.zeros(logits))

    def forward(self, state: Tensor) -> Tensor:
        """z, [N, logits]."""
        if self.by_stream:
            return self.scale * stream_logits(state, self.projection, self.eps)[..., 0] + self.bias
        return gate_logits(state, GateWeights(self.projection, self.scale, self.bias), self.eps)


class Gated(HyperConnection):
    def __init__(self, config: RetentiaConfig, settings: SimpleHCSettings) -> None:
        n, count = settings.streams, 2 * config.num_hidden_layers
        super().__init__(config.hidden_size, n, settings.group, settings.corrections)
        self.settings, self.eps = settings, config.rms_norm_eps
        self.sharing = settings.group if settings.reuse_gates else 1  # sublayers to a gate

        def maps(kind: GateKind, logits: int) -> nn.ModuleList:
            owners = range(0, 0 if kind == "fixed" else count, self.sharing)
            return nn.ModuleList(GateMap(kind, logits, n, self.width, self.eps) for _ in owners)

        self.reads, self.writes = maps(settings.read, n), maps(settings.write, n)
        self.mixes = maps("fixed" if settings.mix == "identity" else "full", n * n)

    def gates(self, index: int, state: Tensor) -> Gates:
        n, own, settings = self.streams, index // self.sharing, self.settings
        ones = state.new_ones(len(state), n)
        read = self.reads[own](state).sigmoid() if self.reads else ones / n
        write = 2 * self.writes[own](state).sigmoid() if self.writes else ones
        if not self.mixes:
            return Gates(read, write, None)
        logits = self.mixes[own](state).unflatten(1, (n, n))
        if settings.mix == "free":
            return Gates(read, write, logits + torch.eye(n, device=state.device))
        return Gates(read, write, sinkhorn(logits, settings.rounds, settings.last_axis))

    def forward(self, x: Tensor, sublayers: Sequence[Sublayer]) -> Tensor:
        """The grouped schedule. Only the ablations of the gates and of M run step by step."""
        settings = self.settings
        if {settings.read, settings.write} != {"full"} or settings.mix == "free":
            return super().forward(x, sublayers)
        state = x[:, None].expand(-1, self.streams, -1)  # X, [N, n, C]
        for start in range(0, len(sublayers), self.group):
            group = sublayers[start : start + self.group]  # the last may be short
            weights = self._joint_weights(range(start, start + len(group)))
            if self.mixes:
                state = mixed_connection(
                    state, group[0], weights,
                    rounds=settings.rounds, last_axis=settings.last_axis, eps=self.eps,
                )  # fmt: skip
            else:
                state = grouped_connection(
                    state, group, weights, corrections=self.corrections, eps=self.eps
                )
        return state.sum(1)

    def _joint_weights(self, group: range) -> GateWeights:
        kinds = [kind for kind in (self.reads, self.writes, self.mixes) if kind]
        maps = [cast(GateMap, kind[index // self.sharing]) for kind in kinds for index in group]
        return GateWeights(
            torch.cat([each.projection for each in maps]),
            torch.cat([each.scale.expand_as(each.bias) for each in maps]),
            torch.cat([each.bias for each in maps]),
        )
