"""A top-k mixture of SwiGLU experts with shared ones, balanced by a bias (arXiv 2408.15664)."""

from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.functional import linear

from retentia.components.backbone.blocks import SwiGLU, precise
from retentia.components.backbone.channels.moe_settings import MixtureSettings
from retentia.components.backbone.interface import ChannelMixer, RetentiaConfig


class Mixture(ChannelMixer):
    def __new__(cls, *arguments: Any) -> Any:
        if arguments and arguments[1] < arguments[2].dense_layers:
            return SwiGLU(arguments[0])
        return super().__new__(cls)

    def __init__(self, config: RetentiaConfig, layer: int, settings: MixtureSettings) -> None:
        super().__init__()
        self.router = Router(config.hidden_size, settings)
        self.experts = Experts(config, settings.experts)
        shared = settings.shared * (settings.width or config.hidden_size)
        self.shared_expert = SwiGLU(config, width=shared) if shared else None

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(0, -2)
        routed = self.experts(tokens, *self.router(tokens)).view_as(x)
        return routed if self.shared_expert is None else routed + self.shared_expert(x)


class Router(nn.Module):
    """Sigmoid scores, renormalised over the chosen experts. The bias only sways the choice."""

    bias: Tensor

    def __init__(self, width: int, settings: MixtureSettings) -> None:
        super().__init__()
        self.active, self.balance = settings.active, settings.balance
        self.weight = nn.Parameter(torch.randn(settings.experts, width) / width**0.5)
        self.register_buffer("bias", torch.zeros(settings.experts))
        self.load: Tensor | int = 0  # each expert's tokens since the last step

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each token's experts and their weights, both [N, A]."""
        exact = precise(x)
        with torch.autocast(x.device.type, enabled=False):
            scores = linear(exact, self.weight.to(exact.dtype)).sigmoid()
        chosen = (scores + self.bias).topk(self.active).indices
        if self.training:
            self.load = self.load + chosen.flatten().bincount(minlength=len(self.bias))
        weights = scores.gather(1, chosen)
        return chosen, (weights / weights.sum(1, keepdim=True).clamp(min=1e-20)).to(x.dtype)

    def end_step(self) -> dict[str, float]:
        """Move the bias against each expert's excess load, over all workers."""
        load, self.load = torch.zeros_like(self.bias) + self.load, 0
        if distributed.is_initialized():
            distributed.all_reduce(load)
        self.bias -= self.balance * (load - load.mean()).sign()
        return {"expert_load": float(load.max() / load.mean())}


class Experts(nn.Module):
    """Stacked as Transformers stacks Mixtral's, which is the form that editors know."""

    is_concatenated = True

    def __init__(self, config: RetentiaConfig, count: int) -> None:
        super().__init__()
        hidden, width = config.hidden_size, config.moe_intermediate_size
        self.gate_up_proj = nn.Parameter(torch.empty(count, 2 * width, hidden))
        self.down_proj = nn.Parameter(torch.empty(count, hidden, width))
        self.act_fn = nn.SiLU()
        fan_ins = hidden, width * 2 * config.num_hidden_layers  # drawn as the dense FFN's are
        for weight, fan_in in zip(self.parameters(), fan_ins, strict=True):
            nn.init.uniform_(weight, -(fan_in**-0.5), fan_in**-0.5)

    def forward(self, x: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
        order = chosen.flatten().argsort(stable=True)  # the N·A visits, by expert
        loads = chosen.flatten().bincount(minlength=len(self.down_proj)).tolist()
        visits = x.index_select(0, order // chosen.shape[1]).split(loads)
        # Unbound once, since each indexing would get a gradient the size of the whole stack.
        experts = zip(visits, self.gate_up_proj.unbind(), self.down_proj.unbind(), strict=True)
        outputs = [linear(self._apply_gate(linear(own, up)), down) for own, up, down in experts]
        by_token = torch.cat(outputs).index_select(0, order.argsort()).unflatten(0, chosen.shape)
        return (by_token * weights[..., None]).sum(1).to(x.dtype)

    def _apply_gate(self, gate_up: Tensor) -> Tensor:
        gate, up = gate_up.chunk(2, dim=-1)
        return self.act_fn(gate) * up
