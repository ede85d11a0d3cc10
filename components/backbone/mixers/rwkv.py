"""RWKV-7's time mixing (arXiv 2503.14456), without the values that it passes between layers.

    S ← S (diag(w) − κ (a ⊙ κ)ᵀ) + v kᵀ        o = S r

Its decay differs by channel, so it has a chunk form of its own.
"""

import math

import torch
from torch import Tensor, nn

from retentia.components.backbone.blocks import (
    linear,
    output_projection,
    precise,
    split_heads,
    unit,
)
from retentia.components.backbone.interface import RecurrentMixer, RetentiaConfig, States
from retentia.components.backbone.mixers.head_settings import HeadSettings

CHUNK = 32  # w is at least 0.545, so the inverse of 32 of them is far within float32


class RWKV7(RecurrentMixer):
    def __init__(self, config: RetentiaConfig, layer: int, settings: HeadSettings) -> None:
        super().__init__(layer)
        width, self.size = config.hidden_size, settings.size(config.hidden_size)
        inner, rank = settings.heads * self.size, max(4, width // 16)

        def low_rank(activation: nn.Module) -> nn.Module:
            return nn.Sequential(linear(width, rank), activation, linear(rank, inner))

        # r, k and v; then the decay, the rate a and the output gate
        direct = (linear(width, inner) for _ in range(3))
        self.inputs = nn.ModuleList(
            [*direct, *map(low_rank, (nn.Tanh(), nn.Identity(), nn.Sigmoid()))]
        )
        self.shifts = nn.ParameterList(torch.linspace(0, 1, width) for _ in self.inputs)
        self.decay_bias = nn.Parameter(torch.linspace(-6, -1, inner))
        self.rate_bias, self.bonus = (nn.Parameter(torch.zeros(inner)) for _ in range(2))
        self.removal, self.replacement = (nn.Parameter(torch.ones(inner)) for _ in range(2))
        self.head_norm = nn.GroupNorm(settings.heads, inner, eps=64e-5)
        self.o_proj = output_projection(inner, config)

    def scan(self, x: Tensor, states: States, position: int) -> Tensor:
        state = states["memory"]
        previous = torch.cat([state.get("input", torch.zeros_like(x[:, :1])), x[:, :-1]], dim=1)
        state["input"] = x[:, -1:].clone()
        r, k, v, decay, rate, gate = (
            precise(project(x.lerp(previous, shift.to(x.dtype))))
            for project, shift in zip(self.inputs, self.shifts, strict=True)
        )
        log_decay = -math.exp(-0.5) * (decay + self.decay_bias).sigmoid()
        rate, removal = (rate + self.rate_bias).sigmoid(), k * self.removal
        k = k * (1 + (rate - 1) * self.replacement)
        vectors = r, k, v, log_decay, removal, rate, r * self.bonus
        r, k, v, log_decay, removal, rate, bonus = (split_heads(x, self.size) for x in vectors)
        matrix = state.get("matrix", k.new_zeros(*k.shape[:2], self.size, self.size))
        with torch.autocast(x.device.type, enabled=False):
            heads, state["matrix"] = generalised_delta(
                r, k, v, log_decay, unit(removal), rate, matrix
            )
        heads, own = (y.transpose(1, 2).flatten(2) for y in (heads, (bonus * k).sum(-1, True) * v))
        normalised = self.head_norm(heads.flatten(0, 1).to(self.bonus.dtype)).view_as(own)
        return self.o_proj(((normalised + own) * gate).to(x.dtype))


def generalised_delta(
    r: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, removal: Tensor, rate: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    """The outputs [..., T, e] and the last S [..., e, e]."""
    outputs = []
    chunks = (each.split(CHUNK, -2) for each in (r, k, v, log_decay, removal, rate))
    for r, k, v, log_decay, removal, rate in zip(*chunks, strict=True):
        kept = log_decay.cumsum(-2).exp()  # of the state at the chunk's start
        keys = torch.cat([k / kept, rate * removal / kept], dim=-2)  # of v, then of what is removed
        seen = k.new_ones(k.shape[-2], k.shape[-2]).tril()
        probes = removal * kept / log_decay.exp()  # they meet S before their token's decay
        of_values, of_removed = ((probes @ keys.mT) * seen.tril(-1).repeat(1, 2)).chunk(2, dim=-1)
        removed = torch.linalg.solve_triangular(
            of_removed, -(probes @ state.mT + of_values @ v), upper=False, unitriangular=True
        )
        written = torch.cat([v, removed], dim=-2)
        outputs.append(
            (r * kept) @ state.mT + (((r * kept) @ keys.mT) * seen.repeat(1, 2)) @ written
        )
        state = (state + written.mT @ keys) * kept[..., -1:, :]
    return torch.cat(outputs, dim=-2), state
