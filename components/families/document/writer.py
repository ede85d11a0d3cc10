"""What a model writes for a document's rehearsal: cards, held-out and unrelated questions."""

import random
from collections.abc import Mapping, Sequence
from itertools import islice

from retentia.components.data.matching import holds, words
from retentia.components.data.records import Probe, Record
from retentia.components.data.wording import content_words
from retentia.components.families.document.asking import (
    about_anything,
    about_sentence,
    question_of,
    strays,
)
from retentia.components.families.document.cards import Card
from retentia.components.families.document.passages import passages
from retentia.components.families.document.splitting import read_part
from retentia.components.families.document.teacher import with_parts
from retentia.components.models.chat import Chat
from retentia.components.models.generation import ChatModel, Request, line_ended

_ANSWER_TOKENS = 48
_BRIEF_TOKENS = 12
_BRIEF_WORDS = 5
_TRIES = 4  # for each question that is to be held out


def write_cards(
    lm: ChatModel,
    parts: Mapping[int, Record],
    questions: int,
    limit: int,
    answered: bool,
    seed: int,
) -> list[list[Card]]:
    """A card for each passage of at most `limit` words, with `questions` for each sentence.

    If they are `answered`, there is a card for each question instead, with the teacher's reply.
    A part's cards depend on that part and the seed alone, and have the part number 0.
    """
    runs, groups = [], []
    for material in parts.values():
        part = read_part(material.text)
        runs.append(passages(part, limit))
        about = (part.headings, questions, seed, material.title)
        groups += [[x for y in run for x in about_sentence(y, *about)] for run in runs[-1]]
    asked = iter(_questions(lm, groups, "questions"))
    cards = [
        [
            Card(0, " ".join(run), tuple(x for x in next(asked) if not strays(x, part.text)))
            for run in own
        ]
        for part, own in zip(parts.values(), runs, strict=True)
    ]
    return _answered(lm, list(parts.values()), cards) if answered else cards


def _answered(lm: ChatModel, parts: Sequence[Record], cards: list[list[Card]]) -> list[list[Card]]:
    """A reply that was cut off gives no card."""
    asked = [list(dict.fromkeys(x for card in own for x in card.questions)) for own in cards]
    requests = [
        Request(with_parts([part.text], question), _ANSWER_TOKENS, part.title, stop=line_ended)
        for part, own in zip(parts, asked, strict=True)
        for question in own
    ]
    replies = iter(lm.generate(requests, "answers"))
    return [
        [
            Card(0, reply.line, (question,))
            for question, reply in zip(own, islice(replies, len(own)), strict=True)
            if reply.line and (reply.end or line_ended(reply.text))
        ]
        for own in asked
    ]


def write_tests(
    lm: ChatModel, parts: Mapping[int, Record], count: int, seed: int
) -> list[list[Probe]]:
    """Up to `count` questions a part, whose brief answer is in the sentence that they ask."""
    sources, groups = [], []
    for number, material in parts.items():
        part = read_part(material.text)
        own = [sentence for paragraph in part.paragraphs for sentence in paragraph]
        for sentence in random.Random(f"{seed} {own}").sample(own, len(own))[: 2 * count]:
            about = (part.headings, _TRIES, f"{seed} held out", material.title)
            sources.append((number, sentence))
            groups.append(about_sentence(sentence, *about))
    pairs = zip(sources, _questions(lm, groups, "held-out questions"), strict=True)
    tried = [(*source, question) for source, own in pairs for question in own]
    requests = [
        Request(_briefly(parts[i].text, x), _BRIEF_TOKENS, parts[i].title, stop=line_ended)
        for i, _, x in tried
    ]
    replies = lm.generate(requests, "held-out answers")
    found: dict[int, dict[str, Probe]] = {number: {} for number in parts}
    for (number, sentence, question), reply in zip(tried, replies, strict=True):
        answer = reply.line.rstrip(".")
        telling = content_words(answer) - content_words(question)
        if telling and len(words(answer)) <= _BRIEF_WORDS and holds(sentence, [answer]):
            found[number].setdefault(sentence, Probe(question, (answer,)))
    return [list(own.values())[:count] for own in found.values()]


def write_unrelated(lm: ChatModel, text: str, count: int, seed: int) -> list[str]:
    """General questions, up to half of them on words of `text`."""
    return list(_questions(lm, [about_anything(text, count, seed)], "unrelated questions")[0])


def _questions(
    lm: ChatModel, groups: Sequence[Sequence[Request]], unit: str
) -> list[tuple[str, ...]]:
    replies = iter(lm.generate([request for group in groups for request in group], unit))
    written = [[question_of(x, next(replies).text) for x in group] for group in groups]
    return [tuple(dict.fromkeys(filter(None, own))) for own in written]


def _briefly(part: str, question: str) -> Chat:
    """Asks for a few words, which can serve as the expected answer to a generated question."""
    shown = (
        "Text: The Orlin Bridge was designed by Mara Teskov. It took six years to finish.\n"
        "Question: How long did the work on the Orlin Bridge last?\nAnswer: six years\n"
        "Question: Who was its architect?\nAnswer: Mara Teskov\n\n"
    )
    lead = f"{shown}Text: {part}\nQuestion: {question}\nAnswer:"
    return Chat.of("Answer each question from the text.", lead=lead)
