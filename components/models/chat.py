"""Chats, and their tokens under a model's own chat template."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from itertools import cycle
from typing import TYPE_CHECKING, cast

from jinja2 import TemplateError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# A template that prints today's date would give other prompts, and other results, every day.
_DATE = datetime(2025, 1, 1)
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")


@dataclass(frozen=True)
class Message:
    role: str  # system, user or assistant
    content: str


@dataclass(frozen=True)
class Chat:
    """What a model sees before it goes on writing.

    Without a system message, the template's default one stays in place.
    """

    messages: tuple[Message, ...] = ()
    lead: str = ""  # a begun reply, such as "Answer:"

    @classmethod
    def of(cls, user: str, system: str | None = None, lead: str = "") -> Chat:
        """A chat of one turn."""
        return cls.from_turns([], system).then(user, lead)

    @classmethod
    def from_turns(cls, turns: Iterable[str], system: str | None = None) -> Chat:
        """`turns` are the user's and the assistant's, in turn."""
        opening = [] if system is None else [Message("system", system)]
        return cls((*opening, *map(Message, cycle(["user", "assistant"]), turns)))

    def then(self, user: str, lead: str = "") -> Chat:
        """With one more turn of the user's."""
        return Chat((*self.messages, Message("user", user)), lead)

    @property
    def system(self) -> str | None:
        return next((x.content for x in self.messages if x.role == "system"), None)

    @property
    def turns(self) -> tuple[str, ...]:
        return tuple(x.content for x in self.messages if x.role != "system")

    @property
    def user(self) -> str:
        """The last turn, which the model is to answer."""
        return self.messages[-1].content


def render_prompt(tokenizer: PreTrainedTokenizerBase, prompt: Chat) -> str:
    """The chat as text. A model without a chat template gets a plain format."""
    if not tokenizer.chat_template:
        system = f"{prompt.system}\n\n" if prompt.system else ""
        turns = (*prompt.turns, prompt.lead.removeprefix("Answer:").lstrip(" "))
        lines = map("{}: {}".format, cycle(["Question", "Answer"]), turns)
        return (system + "\n".join(lines)).rstrip(" ")
    template = _TODAY.sub(lambda call: repr(_DATE.strftime(call[2])), tokenizer.get_chat_template())
    try:
        text = tokenizer.apply_chat_template(
            [{"role": x.role, "content": x.content} for x in prompt.messages],
            chat_template=template,
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,  # replies are short, and thinking would use them up
        )
    except TemplateError:
        if prompt.system is None:
            raise
        # Some templates refuse the system role; its text then opens the user's first turn.
        first, *rest = prompt.turns
        merged = Chat.from_turns([f"{prompt.system}\n\n{first}", *rest])
        return render_prompt(tokenizer, merged) + prompt.lead
    return cast(str, text) + prompt.lead


def encode_prompt(tokenizer: PreTrainedTokenizerBase, prompt: Chat) -> list[int]:
    """The prompt's token ids, ending where the model is to go on."""
    # A chat template writes its own special tokens.
    plain = not tokenizer.chat_template
    return tokenizer.encode(render_prompt(tokenizer, prompt), add_special_tokens=plain)


def encode_reply(tokenizer: PreTrainedTokenizerBase, prompt: Chat, reply: str) -> list[int]:
    """The reply's token ids as the model would write them after the prompt."""
    return _encode_after(tokenizer, render_prompt(tokenizer, prompt), reply)


def encode_continuation(tokenizer: PreTrainedTokenizerBase, prompt: str, answer: str) -> list[int]:
    """The answer's token ids as the model would write them after a bare prompt and a space."""
    return _encode_after(tokenizer, prompt, f" {answer}")


def encode_turn(tokenizer: PreTrainedTokenizerBase, prompt: Chat, answer: str) -> list[int]:
    """The answer's token ids as the model's whole reply, with the end of the turn."""
    space = "" if tokenizer.chat_template else " "
    return encode_reply(tokenizer, prompt, space + answer) + _end_of_turn(tokenizer)


def _encode_after(tokenizer: PreTrainedTokenizerBase, context: str, text: str) -> list[int]:
    # Encoded alone, a text gains a leading space under some tokenizers.
    before = tokenizer.encode(context, add_special_tokens=False)
    whole = tokenizer.encode(context + text, add_special_tokens=False)
    if whole[: len(before)] == before:
        return whole[len(before) :]
    return tokenizer.encode(text, add_special_tokens=False)


def _end_of_turn(tokenizer: PreTrainedTokenizerBase) -> list[int]:
    # Not always the end of the text: Gemma, for one, has a token for each.
    if tokenizer.chat_template:
        turns = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "\ue000"}]
        closing = str(tokenizer.apply_chat_template(turns, tokenize=False)).rpartition("\ue000")[2]
        for token in tokenizer.encode(closing, add_special_tokens=False):
            if token in tokenizer.added_tokens_decoder:
                return [token]
    return [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]
