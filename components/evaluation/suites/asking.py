"""The ways in which a suite can question a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from retentia.components.evaluation.suites.item import SuiteItem
from retentia.components.evaluation.suites.surprise import Surprise, windows
from retentia.components.models.chat import Chat
from retentia.components.models.context import window_size
from retentia.components.models.generation import Progress, Request, generate
from retentia.components.models.likelihood import Likelihood, Pair, encode_pair, token_likelihoods

_UNSTATED_WINDOW = 2048  # as in lm-evaluation-harness


@dataclass(frozen=True)
class Manner:
    """How every suite is asked. The stage `eval.retention` describes the fields."""

    chat: bool | None = None
    repeats: int = 1
    temperature: float = 0.0
    seed: int = 0
    reply_tokens: int | None = None
    truncate: bool = False
    confined: bool = True  # whether generated programs are


@dataclass(frozen=True)
class Asker:
    """A prompt that is a bare text goes past the chat template."""

    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    manner: Manner
    progress: Progress | None = None
    unit: str = "answers"

    def chat(self, *, by_default: bool) -> bool:
        """Whether to ask through the chat template."""
        wanted = by_default if self.manner.chat is None else self.manner.chat
        return wanted and bool(self.tokenizer.chat_template)

    def replies(
        self,
        items: Sequence[SuiteItem],
        prompts: Sequence[Chat | str],
        tokens: int,
        stops: Sequence[str],
    ) -> list[list[str]]:
        """Each item's replies, up to the first of `stops`. Seeds depend on the item alone."""
        manner = self.manner
        requests = [
            Request(
                Chat.of(prompt) if isinstance(prompt, str) else prompt,
                manner.reply_tokens or tokens,
                item.place,
                manner.temperature,
                seed=f"{manner.seed}:{repeat}:{item.question}",
                stop=partial(_has_ended, stops),
                raw=isinstance(prompt, str),
            )
            for item, prompt in zip(items, prompts, strict=True)
            for repeat in range(manner.repeats)
        ]
        written = generate(self.model, self.tokenizer, requests, self.progress, self.unit)
        texts = (reply.text[: _end(stops, reply.text)] for reply in written)
        return [list(islice(texts, manner.repeats)) for _ in items]

    def likelihoods(
        self,
        items: Sequence[SuiteItem],
        contexts: Sequence[Chat | str],
        endings: Sequence[Sequence[str]],
    ) -> list[list[Likelihood]]:
        """For each item, the likelihood of each of its endings."""
        pairs = [
            self._fitted(item, *encode_pair(self.tokenizer, context, ending))
            for item, context, own in zip(items, contexts, endings, strict=True)
            for ending in own
        ]
        found = iter(token_likelihoods(self.model, pairs, self.progress, self.unit))
        return [list(islice(found, len(own))) for own in endings]

    def surprises(self, items: Sequence[SuiteItem]) -> list[Surprise]:
        """The loss on each item's text, in windows as long as the model's."""
        tokenizer, size = self.tokenizer, window_size(self.model) or _UNSTATED_WINDOW
        first = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        if first is None:
            raise ValueError("Perplexity needs a tokenizer with a token to begin or end a text.")
        texts = (tokenizer.encode(item.question, add_special_tokens=False) for item in items)
        groups = [list(windows(tokens, first, size)) for tokens in texts]
        pairs = [pair for group in groups for pair in group]
        found = iter(token_likelihoods(self.model, pairs, self.progress, self.unit))
        parts = [list(islice(found, len(group))) for group in groups]
        return [
            Surprise(
                nats=-sum(x.log_probability for x in own),
                tokens=sum(x.tokens for x in own),
                utf8_bytes=len(item.question.encode()),
            )
            for item, own in zip(items, parts, strict=True)
        ]

    def _fitted(self, item: SuiteItem, context: list[int], ending: list[int]) -> Pair:
        if not ending:
            raise ValueError(f"{item.place}: the tokenizer joins the answer to the text before it.")
        window, length = window_size(self.model), len(context) + len(ending) - 1
        if window is None or length <= window:
            return context, ending
        if not self.manner.truncate or len(ending) > window:
            raise ValueError(
                f"{item.place} takes {length} tokens, but the model's window holds {window}. Use "
                "fewer `shots`, or set `truncate: true` to cut prompts from the left, as "
                "lm-evaluation-harness does."
            )
        return context[length - window :], ending


def _end(stops: Sequence[str], text: str) -> int:
    """Where the reply ends. White space before its first word ends nothing."""
    start = len(text) - len(text.lstrip())
    places = (text.find(stop, start if stop.isspace() else 0) for stop in stops)
    return min((place for place in places if place >= 0), default=len(text))


def _has_ended(stops: Sequence[str], text: str) -> bool:
    return _end(stops, text) < len(text)
