"""MEND (arXiv 2110.11309): one gradient, turned into an edit by a trained hypernetwork."""

from collections.abc import Sequence

import torch

from retentia.components.data.examples import Example
from retentia.components.data.matching import words
from retentia.components.editing.baselines.mend_network import (
    Factors,
    edited_shapes,
    first_layer,
    gradient_factors,
    load_hypernetwork,
)
from retentia.components.editing.baselines.mend_settings import MendSettings
from retentia.components.editing.baselines.reading import Reading, answered
from retentia.components.editing.interface import Bench, Case, Change, Editor
from retentia.components.models.decoder import PackedDecoder


class Mend(Editor):
    """The edits of a batch are summed. In a sequence the gradient is the latest model's."""

    def __init__(self, bench: Bench, settings: MendSettings) -> None:
        super().__init__(bench)
        edited_shapes(bench.model, 1)  # refuses a mixture of experts, which has no hypernetwork
        if bench.hypernetwork is None:
            raise ValueError(
                "MEND needs a hypernetwork. "
                "Under `needs`, point `hypernetwork` at a stage that uses edit.hypernetwork."
            )
        self.settings = settings
        self.network, questions = load_hypernetwork(bench.hypernetwork, bench.model)
        self._trained = {words(question) for question in questions}

    def check(self, case: Case) -> None:
        if words(case.fact.question) in self._trained:
            raise ValueError(
                f"{case.label}: the hypernetwork was trained on {case.fact.question!r}, which "
                "would flatter the edit. Give edit.hypernetwork other records than those to edit."
            )

    def edit(self, cases: Sequence[Case], generic: Sequence[Example]) -> Change:
        shapes, each = self.network.shapes, [self._factors(case) for case in cases]
        update = self.network({name: torch.cat([x[name] for x in each]) for name in shapes})
        delta: dict[str, torch.Tensor] = {}
        for name, (left, right) in update.items():
            delta |= {f"{name}.left": self.settings.scale * left, f"{name}.right": right}
        return Change(delta, sum(rows * columns for rows, columns in shapes.values()))

    def _factors(self, case: Case) -> Factors:
        self.check(case)
        decoder, start = PackedDecoder(self.bench.model), first_layer(self.network.shapes)
        text = answered(self.bench.tokenizer, case.fact.question, case.fact.answer)
        factors = gradient_factors(Reading(decoder, [text], start), self.network.shapes)
        if not all(x.isfinite().all() for x in factors.values()):
            raise FloatingPointError(
                f"{case.label}: the gradient is not finite. Lower `scale`, or use dtype float32."
            )
        return factors
