"""A model's loss on texts, as perplexity and as bits per byte."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Surprise:
    """A model's loss on one text."""

    nats: float
    tokens: int
    utf8_bytes: int


def perplexity(texts: Sequence[Surprise]) -> float:
    """Per token, over all the texts."""
    loss = sum(x.nats for x in texts) / sum(x.tokens for x in texts)
    return math.exp(loss) if loss < 700 else math.inf


def bits_per_byte(texts: Sequence[Surprise]) -> float:
    """Unlike perplexity, it compares models whose tokenizers differ."""
    return sum(x.nats for x in texts) / sum(x.utf8_bytes for x in texts) / math.log(2)


def windows(tokens: list[int], first: int, size: int) -> Iterator[tuple[list[int], list[int]]]:
    """Contexts and continuations that predict each token once, as lm-evaluation-harness's do.

    The token `first` opens the text. The last window takes as much context as fits.
    """
    text = [first, *tokens]
    for start in range(1, len(text), size):
        end = min(start + size, len(text))
        yield text[max(0, end - size - 1) : start], text[start:end]
