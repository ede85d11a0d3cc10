"""Self-modifying Titans, the sequence mixer of Hope (arXiv 2512.24695, section 8).

Five memories turn the input into k, v, q, η and α, and a sixth answers q. Each is taught, at those
rates, to give for k what it gives itself for v.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from retentia.components.backbone.blocks import unit
from retentia.components.backbone.interface import RetentiaConfig, State, States
from retentia.components.backbone.mixers.heads import HeadedMixer
from retentia.components.backbone.mixers.hope_settings import PROJECTIONS, SelfModifyingSettings
from retentia.components.backbone.mixers.memory import Memories, Rates

_Projected = dict[str, Tensor]  # by name, [B, H, 1, T, e]


class SelfModifying(HeadedMixer):
    def __init__(self, config: RetentiaConfig, layer: int, settings: SelfModifyingSettings) -> None:
        super().__init__(config, layer, settings, len(PROJECTIONS))
        self.settings = settings
        self.adapted = [name for name in PROJECTIONS if name in settings.adaptive]
        self.fixed = [name for name in PROJECTIONS if name not in settings.adaptive]

        def bank(count: int, chunk: int) -> Memories:
            return Memories(count, self.size, settings, chunk, config)

        chunk = settings.projection_chunk or settings.chunk
        self.projections = bank(len(self.adapted), chunk) if self.adapted else None
        self.frozen = bank(len(self.fixed), chunk) if self.fixed else None
        self.main = bank(1, settings.chunk)
        # a and b, for η and then for α
        self.rate_weights = nn.Parameter(torch.randn(2, self.heads, 1, 1, self.size) / self.size)
        biases = torch.tensor([settings.eta_bias, settings.alpha_bias])
        self.rate_biases = nn.Parameter(biases.repeat_interleave(self.heads))

    def scan(self, x: Tensor, states: States, position: int) -> Tensor:
        z = self.project(x, states["input"])
        with torch.autocast(x.device.type, enabled=False):
            # The five never depend on the sixth, so they go through all tokens first.
            projected = self._project(z, states["projections"], position)
            heads = self._answer(projected, states["main"], position)
        return self.join(heads[:, :, 0], x)

    def _project(self, z: Tensor, state: State, position: int) -> _Projected:
        adapted, fixed = z.split([len(self.adapted), len(self.fixed)], dim=2)
        known = {} if self.frozen is None else _named(self.fixed, self.frozen.recall(None, fixed))
        if (bank := self.projections) is None:
            return known
        bank.begin(state, z)
        sizes, recalled = bank.pieces(position, z.shape[3]), []
        for piece, own in zip(adapted.split(sizes, 3), _split(known, sizes), strict=True):
            recalled.append(bank.recall(state, piece))
            position += piece.shape[3]
            self._teach(bank, state, own | _named(self.adapted, recalled[-1]), position, False)
        return known | _named(self.adapted, torch.cat(recalled, dim=3))

    def _answer(self, projected: _Projected, state: State, position: int) -> Tensor:
        if "main" not in self.settings.adaptive:
            return self.main.recall(None, unit(projected["q"]))
        self.main.begin(state, projected["q"])
        sizes, answers = self.main.pieces(position, projected["q"].shape[3]), []
        for size, own in zip(sizes, _split(projected, sizes), strict=True):
            answers.append(self._teach(self.main, state, own, position := position + size, True))
        return torch.cat(answers, dim=3)  # type: ignore[arg-type]

    def _teach(
        self, bank: Memories, state: State, projected: _Projected, end: int, asked: bool
    ) -> Tensor | None:
        settings, key = self.settings, unit(projected["k"])
        (a_eta, a_alpha), (b_eta, b_alpha) = self.rate_weights, self.rate_biases.view(2, -1, 1, 1)
        eta = settings.eta_max * ((projected["eta"] * a_eta).sum(-1) + b_eta).sigmoid()
        log_alpha = log_mu = None
        if settings.decay:
            log_alpha = logsigmoid((projected["alpha"] * a_alpha).sum(-1) + b_alpha)
        if settings.momentum:
            log_mu = key.new_full(key.shape[3:4], math.log(settings.momentum))
        target = bank.recall(state, unit(projected["v"]))  # each memory makes its own
        rates = Rates(eta, log_alpha, log_mu, 1 - settings.momentum)
        return bank.write(state, key, target, rates, end, unit(projected["q"]) if asked else None)


def _named(names: Sequence[str], outputs: Tensor) -> _Projected:
    return dict(zip(names, outputs.split(1, dim=2), strict=True))


def _split(projected: _Projected, sizes: list[int]) -> list[_Projected]:
    pieces = {name: whole.split(sizes, dim=3) for name, whole in projected.items()}
    return [{name: own[index] for name, own in pieces.items()} for index in range(len(sizes))]
