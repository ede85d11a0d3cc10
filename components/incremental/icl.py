"""In-context learning: frozen weights, and examples of the classes so far in the prompt."""

import random
from collections import Counter
from collections.abc import Sequence

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from retentia.components.incremental.icl_settings import InContextSettings
from retentia.components.incremental.intents import Labelled
from retentia.components.incremental.interface import Classifier, shown
from retentia.components.models.context import window_size


class InContext(Classifier):
    """Every class gets a first example into the prompt before any gets a second."""

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        seed: int,
        settings: InContextSettings,
    ) -> None:
        super().__init__(model, tokenizer, seed)
        self.settings = settings
        self.kept: list[tuple[int, Labelled]] = []  # each with its place in its class

    def learn(self, examples: Sequence[Labelled]) -> None:
        counts: Counter[str] = Counter()
        for example in examples:
            self.kept.append((counts[example.label], example))
            counts[example.label] += 1

    def classify(self, texts: Sequence[str], labels: Sequence[str]) -> list[str]:
        room = self.settings.prompt_tokens
        if window := window_size(self.model):
            longest = (max(own, key=self._length) for own in (texts, labels))
            room = min(room, window - sum(map(len, self.encode(Labelled(*longest)))))
        draws, lines = random.Random(self.seed), []
        for _, example in sorted(self.kept, key=lambda kept: (kept[0], draws.random())):
            if (room := room - self._length(shown(example))) < 0:
                break
            lines.append(shown(example))
        prompt = "".join(lines)
        return self.likeliest([(prompt, text, labels) for text in texts])

    def _length(self, text: str) -> int:
        return len(self.tokenizer.encode(text))
