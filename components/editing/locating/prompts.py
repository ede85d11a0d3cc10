"""Poses a fact as token sequences, and finds its subject's last token in each."""

import re
from dataclasses import dataclass

from retentia.components.editing.interface import Bench, Case
from retentia.components.editing.locating.corpus import sample_texts
from retentia.components.editing.locating.value_settings import ValueSettings
from retentia.components.models.chat import Chat, render_prompt
from retentia.components.models.continuation import encode_continuation, encode_turn
from retentia.components.models.window import check_window

PREFIX_TOKENS = 8


@dataclass(frozen=True)
class Row:
    """A prompt, and what should follow it."""

    tokens: list[int]
    subject: int  # the position of the subject's last token
    target: list[int]


@dataclass(frozen=True)
class Posed:
    """One fact."""

    label: str
    contexts: tuple[Row, ...]  # the question, alone and after each prefix
    essence: Row  # "SUBJECT is a", without a target


class Poser:
    """Holds the prefixes, which the original model samples once."""

    def __init__(self, bench: Bench, settings: ValueSettings) -> None:
        self.tokenizer, self.chat = bench.tokenizer, settings.prompt == "chat"
        self.model = bench.model
        count = settings.prefixes
        texts = sample_texts(bench.model, bench.tokenizer, count, PREFIX_TOKENS, bench.seed)
        self.prefixes = ["", *(" ".join(text.split()).rstrip(".") + ". " for text in texts)]

    def pose(self, case: Case) -> Posed:
        """Raises ValueError for a record that these editors cannot take."""
        question = case.fact.question.strip()
        subject = _find_subject(case, question)
        rows = [
            self._context(prefix + question, len(prefix) + subject.end(), case)
            for prefix in self.prefixes
        ]
        longest = max(len(row.tokens) + len(row.target) for row in rows)
        check_window(self.model, case.label, longest)
        # A first token's key is the attention sink's, whatever the token: it names no subject.
        contexts = [row for row in rows if row.subject > 0]
        if not contexts:
            raise ValueError(
                f"{case.label}: the subject is the prompt's first token, whose key says nothing "
                "about it. Set `prefixes` to 1 or more."
            )
        essence = Row(*self._locate(f"{subject[0]} is a", len(subject[0]), True), target=[])
        return Posed(case.label, tuple(contexts), essence)

    def _context(self, asked: str, end: int, case: Case) -> Row:
        tokenizer, answer = self.tokenizer, case.fact.answer
        if not self.chat:
            tokens, subject = self._locate(asked, end, True)
            return Row(tokens, subject, encode_continuation(tokenizer, asked, answer))
        text, plain = render_prompt(tokenizer, Chat.of(asked)), not tokenizer.chat_template
        if asked not in text:
            raise ValueError(
                f"{case.label}: the chat template rewrites the question, so its subject cannot be "
                "found. Use `prompt: bare`."
            )
        tokens, subject = self._locate(text, text.rindex(asked) + end, plain)
        return Row(tokens, subject, encode_turn(tokenizer, Chat.of(asked), answer))

    def _locate(self, text: str, end: int, special: bool) -> tuple[list[int], int]:
        """The text's tokens, and the last of them that begins before the character `end`."""
        encoded = self.tokenizer(text, add_special_tokens=special, return_offsets_mapping=True)
        spans = enumerate(encoded["offset_mapping"])
        return encoded["input_ids"], max(i for i, (start, stop) in spans if stop and start < end)


def _find_subject(case: Case, question: str) -> re.Match[str]:
    subject = (case.fact.subject or "").strip()
    if not subject:
        raise ValueError(
            f"{case.label} has no subject, and this editor writes at the subject's last token. "
            "Fill in the column `subject`, as the question spells it."
        )
    for pattern in (rf"(?<!\w){re.escape(subject)}(?!\w)", re.escape(subject)):
        if found := re.search(pattern, question) or re.search(pattern, question, re.IGNORECASE):
            return found
    raise ValueError(
        f"{case.label}: the subject {subject!r} is not in the question {question!r}. "
        "Spell it as the question does."
    )
