"""Titans' neural memory (arXiv 2501.00663): one memory, fed by projections that do not adapt."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from retentia.components.backbone.blocks import linear, precise, unit
from retentia.components.backbone.interface import RetentiaConfig, States
from retentia.components.backbone.mixers.heads import HeadedMixer
from retentia.components.backbone.mixers.memory import Memories, Rates
from retentia.components.backbone.mixers.titans_settings import TitansSettings


class Titans(HeadedMixer):
    def __init__(self, config: RetentiaConfig, layer: int, settings: TitansSettings) -> None:
        super().__init__(config, layer, settings, 3)
        self.settings, mu = settings, settings.momentum or 0.5
        self.memory = Memories(1, self.size, settings, settings.chunk, config)
        self.gate = linear(config.hidden_size, 3 * self.heads)  # η, α and μ
        biases = torch.tensor([settings.eta_bias, settings.alpha_bias, math.log(mu / (1 - mu))])
        self.gate_bias = nn.Parameter(biases.repeat(self.heads))

    def scan(self, x: Tensor, states: States, position: int) -> Tensor:
        settings, state, answers = self.settings, states["memory"], []
        z = self.project(x, states["input"])
        gates = (precise(self.gate(x)) + self.gate_bias).mT.unflatten(1, (self.heads, 3))
        self.memory.begin(state, z)
        sizes = self.memory.pieces(position, x.shape[1])
        query, key, value = z.split(1, dim=2)
        eta, alpha, mu = gates.split(1, dim=2)
        inputs = unit(query), unit(key), value, settings.eta_max * eta.sigmoid()
        split = (y.split(sizes, dim=3) for y in (*inputs, logsigmoid(alpha), logsigmoid(mu)))
        with torch.autocast(x.device.type, enabled=False):
            for size, query, key, value, eta, log_alpha, log_mu in zip(sizes, *split, strict=True):
                rates = Rates(
                    eta,
                    log_alpha if settings.decay else None,
                    log_mu if settings.momentum else None,
                    -log_mu.expm1() if settings.momentum and settings.rule == "dgd" else 1.0,
                )
                position += size
                answers.append(self.memory.write(state, key, value, rates, position, query))
        return self.join(torch.cat(answers, dim=3)[:, :, 0], x)  # type: ignore[arg-type]
