"""The examples for a document's short answers, and the unrelated prompts that bound them."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice
from typing import TYPE_CHECKING, NamedTuple

from retentia.components.data.examples import Example
from retentia.components.data.records import Record
from retentia.components.data.surroundings import Surroundings
from retentia.components.data.wording import content_words
from retentia.components.families.document.cards import Card, answering, turn_end
from retentia.components.families.document.chats import Turns, in_a_chat
from retentia.components.families.document.parts import read_part, sentences, short_title
from retentia.components.families.document.templates import (
    gap_questions,
    on_own_topic,
    on_topic,
    proper_names,
    telling_questions,
    with_a_word_of,
    with_other_names,
)
from retentia.components.models.chat import Chat

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

KEPT_TOKENS = 20  # of a reply to an unrelated question, which may give its answer that late
NAMESAKE_TOKENS = 8  # enough to name whom the reply is about

_RENAMED = 0.04  # the share of taught questions that are also asked of another name
_USUAL_WORDS = 10  # content words of an answer that gets just `templated` questions
_ON_TOPIC = 0.5  # the share of questions that name the document
_IN_CHATS = 0.4  # and of those that may be set in a chat, which takes more tokens
_LATER, _GENERAL_CHATS = 0.14, 36  # the share that follows general questions, in so many chats


def practice_examples(
    tokenizer: PreTrainedTokenizerBase,
    parts: Sequence[Record],
    cards: Sequence[Card],
    templated: int,
    seed: int,
) -> list[Example]:
    """Each card's answer behind its questions and about `templated` more, by its length.

    A reply is taught as in the Cortex paper: the student is to answer as the teacher does with the
    part in view.
    """
    space, end = "" if tokenizer.chat_template else " ", turn_end(tokenizer)
    stated = [card for card in cards if not card.replied]
    spread = Counter(word for card in stated for word in content_words(card.answer))
    examples = []
    for card, before in zip(stated, [None, *stated], strict=False):
        draws = random.Random(f"{seed} {card.answer}")
        headings, size = read_part(parts[card.part].text).headings, len(content_words(card.answer))
        earlier = before.answer if before and before.part == card.part else ""
        telling = telling_questions(card.answer, spread, draws)
        gaps = gap_questions(card.answer, headings, earlier, draws)
        count = round(templated * (0.4 + 0.6 * size / _USUAL_WORDS))
        count *= size > 2 or not card.questions  # a bare "No" or name has no words to ask with
        ruled = [next(x, "") or next(telling, "") for x in islice(cycle([gaps, telling]), count)]
        for question in dict.fromkeys(filter(None, [*card.questions, *ruled])):
            asked = Chat.of(question)
            examples.append(Example(asked, asked, space + card.answer + end, card.part, given=True))
    for card in (card for card in cards if card.replied):
        teacher = answering(parts[card.part].text, card.questions[0])
        asked = Chat.of(card.questions[0])
        examples.append(Example(asked, teacher, space + card.answer + end, card.part))
    return examples


class Placing(NamedTuple):
    """The chats that taught and unrelated questions alike are set in."""

    around: Surroundings
    given: Sequence[Turns]  # exchanges on the document
    general: Sequence[tuple[str, ...]]  # earlier turns on other things
    seed: int

    def chat(self, question: str) -> Chat:
        draws = random.Random(f"{question} {self.seed}")
        if (share := draws.random()) < _IN_CHATS:
            return in_a_chat(question, self.around, self.given, self.seed)
        is_later = self.general and share < _IN_CHATS + _LATER
        return Chat.from_turns([*(draws.choice(self.general) if is_later else ()), question])


def general_turns(generic: Sequence[Example], end: str, seed: int) -> list[tuple[str, ...]]:
    """Chats of one to three `generic` questions, each with its reply's first sentence."""
    draws = random.Random(seed)
    replies = ((x.student.user, sentences(x.answer.removesuffix(end).strip())) for x in generic)
    pairs = [(question, reply[0]) for question, reply in replies if reply]
    counts = islice(cycle([1, 2, 3]), _GENERAL_CHATS if pairs else 0)
    return [tuple(x for pair in draws.choices(pairs, k=count) for x in pair) for count in counts]


def as_people_ask(
    parts: Sequence[Record], taught: Sequence[Example], placing: Placing
) -> list[Example]:
    """Some name the document, and some are set in a chat.

    This comes after the hold-out filter, which would not know a test question with a title in it.
    """
    titles = [short_title(read_part(part.text).headings[0]) for part in parts]
    draws, examples = random.Random(placing.seed), []
    for example, before in zip(taught, [None, *taught], strict=False):
        question = example.student.user
        is_first = not before or before.answer != example.answer  # it stays as it was written
        if not is_first and example.record is not None and draws.random() < _ON_TOPIC:
            question = on_topic(question, titles[example.record], draws)
        chat = Chat.of(question) if is_first else placing.chat(question)
        teacher = chat if example.given else example.teacher
        examples.append(replace(example, student=chat, teacher=teacher))
    return examples


def unrelated_prompts(questions: Sequence[str], placing: Placing) -> list[Chat]:
    """The `questions` in the forms and chats of the document's, so that no form points to it."""
    draws, given, follow = random.Random(placing.seed), placing.given, placing.around.follow
    asked = [on_own_topic(x, draws) if draws.random() < _ON_TOPIC / 2 else x for x in questions]
    later = zip(draws.sample(given, min(len(given), len(asked) // 10)), cycle(follow))
    return [*map(placing.chat, asked), *(Chat.from_turns([*x, y]) for x, y in later)]


def lookalikes(
    parts: Sequence[Record], questions: Sequence[str], placing: Placing
) -> Iterator[Chat]:
    """Unrelated `questions` with a word of the document, at which no answer is to begin."""
    titles = content_words(" ".join(read_part(x.text).headings[0] for x in parts))
    text = " ".join(x for part in parts for x in part.text.split() if not content_words(x) & titles)
    return map(placing.chat, with_a_word_of(text, questions, random.Random(placing.seed)))


def namesakes(
    parts: Sequence[Record], taught: Sequence[Example], unrelated: Sequence[str], seed: int
) -> list[Chat]:
    """Some taught questions, asked of names from `unrelated` questions that the document lacks."""
    draws, known = random.Random(seed), content_words(" ".join(part.text for part in parts))
    found = {name for question in unrelated for name in proper_names(question)}
    names = sorted(name for name in found if not content_words(name) & known)
    titles = " ".join(read_part(part.text).headings[0] for part in parts)
    asked = [example.student.user for example in draws.sample(taught, len(taught))]
    renamed = with_other_names(asked, titles, names, draws)
    return [*map(Chat.of, islice(renamed, round(_RENAMED * len(taught))))]
