"""Class-incremental learning: what a method is given, the form that all ask in, and the protocol.

After each group, the test items of all groups so far are classified, with no group label.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from retentia.components.backbone.conversion import unconverted
from retentia.components.incremental.intents import Group, Labelled
from retentia.components.models.likelihood import Pair, encode_pair, token_likelihoods

_PAIRS = 4096  # scored at a time, which bounds the memory for long prompts and many classes
_ASKING = "Text: {}\nIntent:"


def shown(example: Labelled) -> str:
    """As it stands in a prompt."""
    return f"{_ASKING.format(example.text)} {example.label}\n"


class Classifier:
    """Subclass this. Further arguments of `__init__` are the method's options."""

    def __init__(
        self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, seed: int
    ) -> None:
        self.model, self.tokenizer, self.seed = model, tokenizer, seed

    def learn(self, examples: Sequence[Labelled]) -> None:
        """Take in one group's examples, which are not given again."""
        raise NotImplementedError(f"{type(self).__name__} has no `learn` method.")

    def classify(self, texts: Sequence[str], labels: Sequence[str]) -> list[str]:
        """One of `labels`, the classes so far, for each text. Nothing may be learned from them."""
        return self.likeliest([("", text, labels) for text in texts])

    def encode(self, example: Labelled) -> Pair:
        """The line break ends the label, so that one label may begin another."""
        return encode_pair(self.tokenizer, _ASKING.format(example.text), f" {example.label}\n")

    def likeliest(self, queries: Sequence[tuple[str, str, Sequence[str]]]) -> list[str]:
        """For each preceding prompt, text and choice of labels: the one of greatest likelihood."""
        if all(len(own) == 1 for _, _, own in queries):
            return [own[0] for _, _, own in queries]
        labels = {label for _, _, own in queries for label in own}
        endings = {label: self.encode(Labelled("", label))[1] for label in labels}
        size, chosen = max(1, _PAIRS // len(labels)), []
        for start in range(0, len(queries), size):
            batch, pairs = queries[start : start + size], []
            for prompt, text, own in batch:
                context = self.tokenizer.encode(prompt + _ASKING.format(text))
                pairs += [(context, endings[label]) for label in own]
            found = iter(self._log_probabilities(pairs))
            for _, _, own in batch:
                scores = [next(found) for _ in own]
                chosen.append(own[scores.index(max(scores))])
        return chosen

    def _log_probabilities(self, pairs: Sequence[Pair]) -> list[float]:
        """Pairs that end before a converted model's first step can share their prefixes."""

        def score(indices: list[int]) -> dict[int, float]:
            found = token_likelihoods(self.model, [pairs[index] for index in indices])
            return {index: x.log_probability for index, x in zip(indices, found, strict=True)}

        with unconverted(self.model) as tokens:
            scores = score([i for i, (x, y) in enumerate(pairs) if len(x) + len(y) - 1 <= tokens])
        scores |= score([index for index in range(len(pairs)) if index not in scores])
        return [scores[index] for index in range(len(pairs))]


@dataclass(frozen=True)
class Answer:
    after: int  # groups learned so far
    group: int  # the item's own, from 1
    text: str
    label: str
    predicted: str

    @property
    def right(self) -> bool:
        return self.predicted == self.label


def learn_in_turn(classifier: Classifier, groups: Sequence[Group]) -> Iterator[list[Answer]]:
    """The answers after each group."""
    for count, group in enumerate(groups, 1):
        classifier.learn(group.examples)
        labels = sorted({x.label for seen in groups[:count] for x in seen.examples})
        items = [(number, x) for number, seen in enumerate(groups[:count], 1) for x in seen.tests]
        chosen = classifier.classify([x.text for _, x in items], labels)
        yield [
            Answer(count, number, x.text, x.label, label)
            for (number, x), label in zip(items, chosen, strict=True)
        ]


def scores(rounds: Sequence[Sequence[Answer]]) -> dict[str, float]:
    """After the last round. Forgetting is an earlier group's mean fall from its best accuracy."""
    matrix = [
        [fmean(x.right for x in answers if x.group == group) for group in range(1, count + 1)]
        for count, answers in enumerate(rounds, 1)
    ]
    *earlier, last = matrix
    found = {"accuracy": fmean(x.right for x in rounds[-1])}
    if earlier:
        best = (max(row[group] for row in earlier[group:]) for group in range(len(earlier)))
        found["forgetting"] = fmean(x - last[group] for group, x in enumerate(best))
    return found | {f"accuracy_group{group}": x for group, x in enumerate(last, 1)}
