"""A model's loss on texts, as perplexity and as bits per byte."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from retentia.components.models.context import window_size
from retentia.components.models.generation import ChatModel
from retentia.components.models.likelihood import token_likelihoods

_UNSTATED_WINDOW = 2048  # as in lm-evaluation-harness


@dataclass(frozen=True)
class TextLoss:
    """A model's loss on one text."""

    nats: float
    tokens: int
    utf8_bytes: int


def perplexity(texts: Sequence[TextLoss]) -> float:
    """Per token, over all the texts."""
    loss = sum(x.nats for x in texts) / sum(x.tokens for x in texts)
    return math.exp(loss) if loss < 700 else math.inf


def bits_per_byte(texts: Sequence[TextLoss]) -> float:
    """Unlike perplexity, it compares models whose tokenizers differ."""
    return sum(x.nats for x in texts) / sum(x.utf8_bytes for x in texts) / math.log(2)


def text_losses(lm: ChatModel, texts: Sequence[str], unit: str) -> list[TextLoss]:
    """The loss on each text, in windows as long as the model's."""
    tokenizer, size = lm.tokenizer, window_size(lm.model) or _UNSTATED_WINDOW
    first = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    if first is None:
        raise ValueError("Perplexity needs a tokenizer with a token to begin or end a text.")
    encoded = (tokenizer.encode(text, add_special_tokens=False) for text in texts)
    groups = [list(windows(tokens, first, size)) for tokens in encoded]
    pairs = [pair for group in groups for pair in group]
    found = iter(token_likelihoods(lm.model, pairs, lm.progress, unit))
    parts = [list(islice(found, len(group))) for group in groups]
    return [
        TextLoss(
            -sum(x.log_probability for x in own), sum(x.tokens for x in own), len(text.encode())
        )
        for text, own in zip(texts, parts, strict=True)
    ]


def windows(tokens: list[int], first: int, size: int) -> Iterator[tuple[list[int], list[int]]]:
    """Contexts and continuations that predict each token once, as lm-evaluation-harness's do.

    The token `first` opens the text. The last window takes as much context as fits.
    """
    text = [first, *tokens]
    for start in range(1, len(text), size):
        end = min(start + size, len(text))
        yield text[max(0, end - size - 1) : start], text[start:end]
