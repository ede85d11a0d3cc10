"""Hope-Attention: the examples stream through the levels of a CMS, once."""

from collections.abc import Sequence

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from retentia.components.incremental.hope_settings import HopeSettings
from retentia.components.incremental.icl import InContext
from retentia.components.incremental.icl_settings import InContextSettings
from retentia.components.incremental.intents import Labelled
from retentia.components.incremental.interface import Classifier
from retentia.components.streaming.learner import Learner


class Hope(Classifier):
    """Each example is a document. Every query starts from the same state, and leaves it so."""

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        seed: int,
        settings: HopeSettings,
    ) -> None:
        super().__init__(model, tokenizer, seed)
        self.settings, self.learner = settings, Learner(model, settings)
        self.prompted = None
        if room := settings.prompt_tokens:
            self.prompted = InContext(model, tokenizer, seed, InContextSettings(room))

    def learn(self, examples: Sequence[Labelled]) -> None:
        whole = self.settings.targets == "example"
        for text, label in map(self.encode, examples):
            self.learner.read(text + label, [whole] * len(text) + [True] * len(label))
        if self.prompted:
            self.prompted.learn(examples)

    def classify(self, texts: Sequence[str], labels: Sequence[str]) -> list[str]:
        classify = self.prompted.classify if self.prompted else super().classify
        with self.learner.applied():
            return classify(texts, labels)
