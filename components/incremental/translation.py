"""A model that reads parallel text as one stream, and then translates.

Each language is tested after learning it alone, and after learning all of them in turn.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from statistics import fmean

from sacrebleu.metrics import CHRF
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from retentia.components.incremental.languages import Language
from retentia.components.models.chat import Chat
from retentia.components.models.context import window_size
from retentia.components.models.generation import Request, generate
from retentia.components.streaming.learner import Learner
from retentia.components.streaming.level_settings import ConversionSettings


class Translator:
    """Attention sees the latest `prompt_tokens` of the stream. Levels learn from all of it."""

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        levels: ConversionSettings | None,
        prompt_tokens: int,
        into: str = "English",
    ) -> None:
        self.model, self.tokenizer, self.into = model, tokenizer, into
        self.learner = Learner(model, levels) if levels else None
        self.window = window_size(model) or float("inf")
        self.room = min(prompt_tokens, self.window)
        self.stream: list[tuple[str, str]] = []  # each example's language and text

    def read(self, language: Language) -> None:
        """The levels read it in documents of a prompt's length."""
        texts = [f"{self._asking(language, x.source)} {x.target}\n" for x in language.examples]
        self.stream += [(language.name, text) for text in texts]
        while self.learner and texts:
            count = max(1, self._fitting(texts, self.room))
            self.learner.read(self.tokenizer.encode("".join(texts[:count])))
            texts = texts[count:]

    def translate(self, language: Language) -> tuple[list[str], int]:
        """Its test sentences, greedily, and how many of its examples were in the prompt."""
        asked = [self._asking(language, x.source) for x in language.tests]
        reply = 2 * max(self._length(x.target) for x in language.tests)
        room = min(self.room, self.window - reply - max(map(self._length, asked)))
        count = self._fitting([text for _, text in reversed(self.stream)], room)
        shown = self.stream[len(self.stream) - count :]
        prompt, label = "".join(text for _, text in shown), f"A sentence of {language.name}"
        requests = [
            Request(Chat.of(prompt + x), reply, label, stop=lambda text: "\n" in text, raw=True)
            for x in asked
        ]
        with self.learner.applied() if self.learner else nullcontext():
            replies = generate(self.model, self.tokenizer, requests)
        lines = [x.text.partition("\n")[0].strip() for x in replies]
        return lines, sum(name == language.name for name, _ in shown)

    def _asking(self, language: Language, source: str) -> str:
        return f"{language.name}: {source}\n{self.into}:"

    def _fitting(self, texts: Sequence[str], room: float) -> int:
        for count, text in enumerate(texts):
            if (room := room - self._length(text)) < 0:
                return count
        return len(texts)

    def _length(self, text: str) -> int:
        return len(self.tokenizer.encode(text))


@dataclass(frozen=True)
class Outcome:
    protocol: str  # apart or sequence
    number: int  # of the language, from 1
    language: Language
    translations: list[str]
    in_prompt: int  # of the language's examples

    @property
    def chrf(self) -> float:
        """sacrebleu's default over all sentences, from 0 to 100."""
        references = [x.target for x in self.language.tests]
        return CHRF().corpus_score(self.translations, [references]).score

    def samples(self) -> Iterator[dict[str, str]]:
        shared = {"protocol": self.protocol, "language": self.language.name}
        for item, translation in zip(self.language.tests, self.translations, strict=True):
            yield shared | vars(item) | {"translation": translation}


def learn_languages(
    new: Callable[[], Translator], languages: Sequence[Language]
) -> Iterator[Outcome]:
    """`new` gives a translator that has read nothing. The first goes on to the whole sequence."""
    in_turn = new()
    for number, language in enumerate(languages, 1):
        in_turn.read(language)
        alone = in_turn
        if number > 1:
            (alone := new()).read(language)
        yield Outcome("apart", number, language, *alone.translate(language))
    for number, language in enumerate(languages, 1):
        yield Outcome("sequence", number, language, *in_turn.translate(language))


def scores(outcomes: Sequence[Outcome]) -> dict[str, float]:
    """The mean ChrF of each protocol, then each language's."""
    means = {
        f"chrf_{protocol}": fmean(x.chrf for x in outcomes if x.protocol == protocol)
        for protocol in ("apart", "sequence")
    }
    return means | {f"chrf_{x.protocol}_{x.number}": x.chrf for x in outcomes}
