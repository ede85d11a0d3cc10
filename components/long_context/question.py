"""A question about a long text, and its wording for one tokenizer. No torch is imported."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from retentia.components.models.chat import Chat, encode_prompt

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_SPARE_TOKENS = 16


@dataclass(frozen=True)
class Question:
    task: str  # names its metric
    text: str
    lead: str  # the reply's beginning
    answers: tuple[str, ...]
    score: Callable[[str], float]  # of a reply, from 0 to 1
    stop: Callable[[str], bool]  # given the reply so far: is that enough?
    room: int | str  # for the reply: tokens, or a text that must fit with some to spare
    raw: bool = False  # a text to continue, for a chat model too
    length: int | None = None  # the tokens to which it was filled; 0 for no filler
    depth: float | None = None  # where its needle lies, from 0 to 1

    def solved(self) -> str:
        """With its answers, as text to train a model without a chat template on."""
        return f"{self.text}\n{self.lead} {', '.join(self.answers)}.\n"


@dataclass(frozen=True)
class Framing:
    tokenizer: PreTrainedTokenizerBase
    chat: bool = True  # use the chat template, if there is one

    def is_raw(self, question: Question) -> bool:
        return question.raw or not (self.chat and self.tokenizer.chat_template)

    def prompt(self, question: Question) -> Chat:
        parting = "\n" if question.lead and self.is_raw(question) else ""
        return Chat.of(question.text + parting, lead=question.lead)

    def count(self, text: str) -> int:
        return len(self.tokenizer.encode(text, add_special_tokens=False))

    def reply_tokens(self, question: Question) -> int:
        room = question.room
        return room if isinstance(room, int) else self.count(room) + _SPARE_TOKENS

    def size(self, question: Question) -> int:
        """The tokens of the whole prompt, and the room for the reply."""
        prompt = self.prompt(question)
        if self.is_raw(question):
            tokens = self.tokenizer.encode(prompt.user + prompt.lead, verbose=False)
        else:
            tokens = encode_prompt(self.tokenizer, prompt)
        return len(tokens) + self.reply_tokens(question)
