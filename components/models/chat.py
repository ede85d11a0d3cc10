"""One-turn chat prompts, and their tokens under a model's own chat template."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, cast

from jinja2 import TemplateError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# A template that prints today's date would give other prompts, and other results, every day.
_DATE = datetime(2025, 1, 1)
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")


@dataclass(frozen=True)
class Prompt:
    """What a model sees before it goes on writing."""

    user: str
    system: str | None = None  # None leaves the template's default system prompt in place
    lead: str = ""  # a begun reply, such as "Answer:"


def render_prompt(tokenizer: PreTrainedTokenizerBase, prompt: Prompt) -> str:
    """The prompt as text. A model without a chat template gets a plain format."""
    if not tokenizer.chat_template:
        system = f"{prompt.system}\n\n" if prompt.system else ""
        lead = prompt.lead.removeprefix("Answer:").lstrip(" ")
        return f"{system}Question: {prompt.user}\nAnswer: {lead}".rstrip(" ")
    messages = [{"role": "user", "content": prompt.user}]
    if prompt.system is not None:
        messages.insert(0, {"role": "system", "content": prompt.system})
    template = _TODAY.sub(lambda call: repr(_DATE.strftime(call[2])), tokenizer.get_chat_template())
    try:
        text = tokenizer.apply_chat_template(
            messages,
            chat_template=template,
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,  # replies are short, and thinking would use them up
        )
    except TemplateError:
        if prompt.system is None:
            raise
        # Some templates refuse the system role; its text then opens the user's turn.
        merged = Prompt(f"{prompt.system}\n\n{prompt.user}", lead=prompt.lead)
        return render_prompt(tokenizer, merged)
    return cast(str, text) + prompt.lead


def encode_prompt(tokenizer: PreTrainedTokenizerBase, prompt: Prompt) -> list[int]:
    """The prompt's token ids, ending where the model is to go on."""
    # A chat template writes its own special tokens.
    plain = not tokenizer.chat_template
    return tokenizer.encode(render_prompt(tokenizer, prompt), add_special_tokens=plain)


def encode_reply(tokenizer: PreTrainedTokenizerBase, prompt: Prompt, reply: str) -> list[int]:
    """The reply's token ids as the model would write them after the prompt."""
    # Encoded alone, a text gains a leading space under some tokenizers.
    text = render_prompt(tokenizer, prompt)
    before = tokenizer.encode(text, add_special_tokens=False)
    whole = tokenizer.encode(text + reply, add_special_tokens=False)
    if whole[: len(before)] == before:
        return whole[len(before) :]
    return tokenizer.encode(reply, add_special_tokens=False)
