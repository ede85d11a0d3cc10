"""Next-token cross-entropy on given texts, which lora-ce and test-time both minimise."""

from collections.abc import Sequence

from torch.nn.functional import cross_entropy

from retentia.components.cortex.decoder import PackedDecoder
from retentia.components.data.records import Record
from retentia.components.editing.interface import Case
from retentia.components.editing.rivals.adapter import Adapter
from retentia.components.editing.rivals.adapter_training import (
    AdapterEditor,
    Objective,
    Score,
    Settings,
)
from retentia.components.editing.rivals.reading import Reading, Text
from retentia.components.models.window import check_window


class NextTokenEditor(AdapterEditor[Settings]):
    """L = −E_t log p(y_t | x, y_<t), over the texts (x, y) that a subclass makes of a fact."""

    def texts(self, fact: Record) -> list[Text]:
        raise NotImplementedError

    def check(self, case: Case) -> None:
        longest = max(len(text.inputs) for text in self.texts(case.fact))
        check_window(self.bench.model, case.label, longest)

    def objectives(self, decoder: PackedDecoder, cases: Sequence[Case]) -> dict[str, Objective]:
        return {case.label: self._objective(decoder, self.texts(case.fact)) for case in cases}

    def _objective(self, decoder: PackedDecoder, texts: list[Text]) -> Objective:
        reading = Reading(decoder, texts, self.layers.start)

        def score(adapter: Adapter) -> Score:
            with adapter.attached():
                losses = cross_entropy(reading.logits(), reading.targets, reduction="none")  # [N]
            return Score(losses.mean(), bool(losses.max() < self.settings.stop_loss))

        return score
