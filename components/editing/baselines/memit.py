"""MEMIT (arXiv 2210.07229): many facts at once, by least squares, spread over several layers."""

from collections.abc import Sequence

from torch import Tensor

from retentia.components.data.examples import Example
from retentia.components.editing.baselines.key_statistics import (
    damped_inverse,
    down_projection,
    load_moment,
)
from retentia.components.editing.baselines.locating import Poser, solve_gram, spread
from retentia.components.editing.baselines.memit_settings import MemitSettings
from retentia.components.editing.interface import Bench, Case, Change, Editor
from retentia.components.models.delta import has_effect
from retentia.components.models.layer_ranges import choose_layers
from retentia.components.models.layout import find_layout


class Memit(Editor):
    """Trades the new keys' error against the change on preserved keys. It recalls no edit."""

    def __init__(self, bench: Bench, settings: MemitSettings) -> None:
        super().__init__(bench)
        self.settings = settings
        self.layers = choose_layers(settings.layers, len(find_layout(bench.model).layers))
        self.inverses = {}  # C⁻¹ by layer
        for layer in self.layers:
            moment = load_moment(bench.statistics, bench.model, layer)
            self.inverses[layer] = damped_inverse(moment, settings.damping).to(bench.model.device)
        self.poser = Poser(bench, settings)

    def check(self, case: Case) -> None:
        self.poser.pose(case)

    def edit(self, cases: Sequence[Case], generic: Sequence[Example]) -> Change:
        facts = [self.poser.pose(case) for case in cases]
        delta, _ = spread(self.bench, facts, self.layers, self.settings, self._solve)
        if not has_effect(delta):
            return Change({})
        weights = [down_projection(self.bench.model, layer).weight for layer in self.layers]
        return Change(delta, parameters=sum(weight.numel() for weight in weights))

    def _solve(self, layer: int, keys: Tensor) -> Tensor:
        """Equation 14, Δ = R Kᵀ (λC + K Kᵀ)⁻¹, without R. Here the keys are rows."""
        weight = self.settings.preservation * keys.shape[1]  # λ
        return solve_gram(keys, keys @ self.inverses[layer], weight)
