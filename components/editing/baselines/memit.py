"""MEMIT (arXiv 2210.07229): many facts at once, by least squares, spread over several layers."""

from collections.abc import Sequence

from torch import Tensor

from retentia.components.data.examples import Example
from retentia.components.data.records import normalised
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
    """Trades the new keys' error against the change on preserved keys."""

    def __init__(self, bench: Bench, settings: MemitSettings) -> None:
        super().__init__(bench)
        self.settings = settings
        self.layers = choose_layers(settings.layers, len(find_layout(bench.model).layers))
        self.inverses = {}  # (C + K_p K_pᵀ / λ)⁻¹ by layer
        for layer in self.layers:
            moment = load_moment(bench.statistics, bench.model, layer)
            self.inverses[layer] = damped_inverse(moment, settings.damping).to(bench.model.device)
        self.earlier: dict[str, dict[int, Tensor]] = {}  # K_p, by question and layer
        self.poser = Poser(bench, settings)

    def check(self, case: Case) -> None:
        self.poser.pose(case)

    def edit(self, cases: Sequence[Case], generic: Sequence[Example]) -> Change:
        # An edit of the same question replaces the earlier one, so that is not preserved.
        asked = {normalised(case.fact.question) for case in cases}
        replaced = [self.earlier[question] for question in sorted(asked & self.earlier.keys())]

        def solve(layer: int, keys: Tensor) -> Tensor:
            """Equation 14, Δ = R Kᵀ (λC + K_p K_pᵀ + K Kᵀ)⁻¹, without R. Here the keys are rows."""
            inverse = self.inverses[layer]
            for old in replaced:
                inverse = self._with_key(inverse, old[layer], -1)
            return solve_gram(keys, keys @ inverse, self.settings.preservation * keys.shape[1])

        facts = [self.poser.pose(case) for case in cases]
        delta, keys = spread(self.bench, facts, self.layers, self.settings, solve)
        kept = {f"{layer}.keys": x for layer, x in keys.items() if self.settings.earlier_keys}
        if not has_effect(delta):
            return Change({}, kept=kept)
        weights = [down_projection(self.bench.model, layer).weight for layer in self.layers]
        return Change(delta, sum(weight.numel() for weight in weights), kept)

    def remember(self, cases: Sequence[Case], change: Change) -> None:
        for index, case in enumerate(cases if self.settings.earlier_keys else ()):
            keys = self.earlier.setdefault(normalised(case.fact.question), {})
            for layer, inverse in self.inverses.items():
                if layer in keys:
                    inverse = self._with_key(inverse, keys[layer], -1)
                keys[layer] = change.kept[f"{layer}.keys"][index].to(inverse.device)
                self.inverses[layer] = self._with_key(inverse, keys[layer], 1)

    def _with_key(self, inverse: Tensor, key: Tensor, sign: int) -> Tensor:
        """Adds a key or takes it out, by Sherman and Morrison: no edit's cost grows with K_p."""
        filtered = inverse @ key
        weight = self.settings.preservation * len(key)  # λ
        return inverse.addr(filtered, filtered / (sign * weight + key @ filtered), alpha=-1)
