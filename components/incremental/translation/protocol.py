"""Each language is tested after learning it alone, and after learning all of them in turn."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from sacrebleu.metrics import CHRF

from retentia.components.incremental.translation.languages import Language
from retentia.components.incremental.translation.translator import Translator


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
