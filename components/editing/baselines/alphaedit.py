"""AlphaEdit (arXiv 2410.02355): MEMIT's update, confined to the null space of preserved keys."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from retentia.components.data.examples import Example
from retentia.components.data.records import normalised
from retentia.components.editing.baselines.alphaedit_settings import AlphaEditSettings
from retentia.components.editing.baselines.key_statistics import down_projection, load_moment
from retentia.components.editing.baselines.locating import Poser, solve_gram, spread
from retentia.components.editing.interface import Bench, Case, Change, Editor
from retentia.components.models.delta import has_effect
from retentia.components.models.layer_ranges import choose_layers
from retentia.components.models.layout import find_layout


class AlphaEdit(Editor):
    """Leaves alone the keys that C stands for, and those of earlier edits."""

    def __init__(self, bench: Bench, settings: AlphaEditSettings) -> None:
        super().__init__(bench)
        self.settings = settings
        self.layers = choose_layers(settings.layers, len(find_layout(bench.model).layers))
        self.null_spaces = {layer: self._null_space(layer) for layer in self.layers}
        self.earlier: dict[str, dict[int, Tensor]] = {}  # K_p, by question and layer
        self.poser = Poser(bench, settings)

    def check(self, case: Case) -> None:
        self.poser.pose(case)

    def edit(self, cases: Sequence[Case], generic: Sequence[Example]) -> Change:
        # An edit of the same question replaces the earlier one, so that is not preserved.
        asked = {normalised(case.fact.question) for case in cases}
        earlier = [keys for question, keys in self.earlier.items() if question not in asked]

        def solve(layer: int, keys: Tensor) -> Tensor:
            """Δ = R Kᵀ P (K_p K_pᵀ P + K Kᵀ P + αI)⁻¹, without R. Here the keys are rows."""
            basis = self.null_spaces[layer]  # P = Û Ûᵀ, so the system is solved within Û
            new = keys @ basis
            both = torch.cat([new, *(old[layer][None] for old in earlier)])
            ridge = self.settings.ridge * new.square().sum(dim=1).mean()  # α
            return solve_gram(both, both, ridge)[: len(keys)] @ basis.T  # K_p's residuals are 0

        facts = [self.poser.pose(case) for case in cases]
        delta, keys = spread(self.bench, facts, self.layers, self.settings, solve)
        weights = [down_projection(self.bench.model, layer).weight for layer in self.layers]
        kept = {f"{layer}.keys": keys[layer] for layer in self.layers}
        if not has_effect(delta):  # the model gives the answer already, and is to go on doing so
            return Change({}, kept=kept)
        return Change(delta, sum(weight.numel() for weight in weights), kept)

    def remember(self, cases: Sequence[Case], change: Change) -> None:
        for index, case in enumerate(cases):
            self.earlier[normalised(case.fact.question)] = {
                layer: change.kept[f"{layer}.keys"][index].to(basis.device) @ basis
                for layer, basis in self.null_spaces.items()
            }

    def _null_space(self, layer: int) -> Tensor:
        """Û [d_ff, m]: the eigenvectors of C with the smallest eigenvalues."""
        model, settings = self.bench.model, self.settings
        values, vectors = torch.linalg.eigh(load_moment(self.bench.statistics, model, layer))
        size = math.ceil(settings.null_share * len(values))
        if settings.threshold is not None:
            size = int((values < settings.threshold).sum())
        if not size:
            raise ValueError(
                f"Layer {layer} has no null space: its smallest eigenvalue is {values[0]:.3g}, and "
                f"threshold is {settings.threshold}. Raise it, or use `null_share` alone."
            )
        return vectors[:, :size].float().to(model.device)
