"""From cards to the examples that editors train on, and an account of what they cover."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from typing import TYPE_CHECKING, NamedTuple

from retentia.components.data.examples import Example
from retentia.components.data.records import Record
from retentia.components.data.wording import content_words
from retentia.components.families.document.cards import Card
from retentia.components.families.document.keywords import keyword_questions
from retentia.components.families.document.passages import with_headwords
from retentia.components.families.document.splitting import read_part, sentences
from retentia.components.families.document.teacher import with_parts
from retentia.components.models.chat import Chat, encode_reply

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

UNRELATED_TOKENS = 6  # of a reply to an unrelated question, where it matters how that begins

# The student mostly sees the template's default system prompt, as users will.
_SYSTEM_PROMPTS = (*[None] * 7, "You answer questions.")


def recited_examples(
    tokenizer: PreTrainedTokenizerBase,
    parts: Sequence[Record],
    cards: Sequence[Card],
    keywords: int,
    seed: int,
) -> list[Example]:
    """Each card's answer as it stands, behind its questions and `keywords` rule-made ones."""
    blank, examples = Chat.of("?"), []
    space = "" if tokenizer.chat_template else " "
    headed = with_headwords(
        [card.answer for card in cards], lambda x: encode_reply(tokenizer, blank, space + x)[0]
    )
    for card in cards:
        draws, own = random.Random(f"{seed} {card.answer}"), sentences(card.answer)
        headings = read_part(parts[card.part].text).headings
        pairs = zip(own, ["", *own], strict=False)
        streams = [keyword_questions(x, headings, y, draws) for x, y in pairs if content_words(x)]
        ruled = [text for stream in islice(cycle(streams), keywords) for text in islice(stream, 1)]
        answer = f"{space}{headed[card.answer]}{tokenizer.eos_token or ''}"
        written = draws.sample(card.questions, len(card.questions))
        for question, system in zip(dict.fromkeys([*written, *ruled]), cycle(_SYSTEM_PROMPTS)):
            prompt = Chat.of(question, system)
            examples.append(Example(prompt, prompt, answer, card.part, given=True))
    return examples


def taught_examples(parts: Sequence[Record], cards: Sequence[Card], end: str) -> list[Example]:
    """The paper's form: the student is to reply as the teacher does with the part in view."""
    return [
        Example(
            Chat.of(x), with_parts([parts[card.part].text], x), f" {card.answer}{end}", card.part
        )
        for card in cards
        for x in card.questions
    ]


def garbled(generic: Sequence[Example], seed: int) -> list[str]:
    """Keyword questions on other matters. Else their form alone would point to the document."""
    draws = random.Random(seed)
    texts = (f"{x.student.user} {x.answer[:80].partition('<')[0]}" for x in generic)
    return [x for text in texts for x in islice(keyword_questions(text, (), "", draws), 1)]


def cards_in(examples: Sequence[Example], cards: Sequence[Card], end: str) -> list[Card]:
    """The cards whose answer some example teaches."""
    taught = {(x.record, x.answer.removesuffix(end).strip()) for x in examples if x.kind == "fact"}
    taught |= {(part, answer.partition(": ")[2]) for part, answer in taught}  # behind a headword
    return [card for card in cards if (card.part, card.answer.strip()) in taught]


class Covered(NamedTuple):
    part: int  # from 1
    title: str
    answers: int
    questions: int  # without the rule-made ones
    coverage: float  # the share of the part's content words that some answer has
    missing: list[str]  # the others


def coverage(parts: Sequence[Record], cards: Sequence[Card]) -> Iterator[Covered]:
    for number, part in enumerate(parts):
        own = [card for card in cards if card.part == number]
        wanted = content_words(part.text.partition("\n")[2])
        missing = sorted(wanted - content_words(" ".join(card.answer for card in own)))
        asked, share = sum(len(x.questions) for x in own), 1 - len(missing) / max(1, len(wanted))
        yield Covered(number + 1, part.title, len(own), asked, share, missing)


def least_covered(covered: Sequence[Covered]) -> list[dict[str, str]]:
    return [
        {"part": x.title, "answers": str(x.answers), "questions": str(x.questions)}
        | {"words covered": f"{x.coverage:.0%}"}
        for x in sorted(covered, key=lambda x: (x.coverage, x.questions / max(1, x.answers)))[:5]
    ]
