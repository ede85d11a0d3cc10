"""A document in many short forms: restatements, what they imply, replies and summaries.

The model writes them with the text in view. A small one adds much that is false, so a form is kept
only if the text bears it out.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from retentia.components.data.records import Record
from retentia.components.families.document.cards import Card, answering
from retentia.components.families.document.parts import read_part
from retentia.components.families.document.pieces import pieces
from retentia.components.families.document.rehearsal import (
    about_sentence,
    ask_questions,
    replies_by_group,
    strays,
)
from retentia.components.families.document.support import borne_out, is_within, stems
from retentia.components.families.writer import Writer
from retentia.components.models.chat import Chat
from retentia.components.models.generation import Reply, Request, line_ended

ANSWER_TOKENS = 29  # with the end of the turn. A reply has 32, with its cue and a few words astray.

_TEMPERATURES = (0.0, 0.7)  # a list of statements is written at each
_LIST_TOKENS = 80
_LISTED = """Text: The bridge was designed by Mara Teskov, a pupil of Jon Aval, and took six years.
Facts:
- The bridge was designed by Mara Teskov.
- Mara Teskov was a pupil of Jon Aval.
- The bridge took six years.

Text: Although guests may play twice for free, members, who meet on Fridays, pay a fee of 30 marks.
Facts:
- Guests may play twice for free.
- Members meet on Fridays.
- Members pay a fee of 30 marks.

"""


def write_answers(
    lm: Writer, parts: Mapping[int, Record], questions: int, free_words: int, seed: int
) -> list[list[Card]]:
    """Each part's cards, with `questions` for each sentence. They have the part number 0.

    A question whose reply the text does not bear out goes to the statement that is nearest to it.
    """
    places = [
        (number, read, sentence)
        for number, part in parts.items()
        for read in [read_part(part.text)]
        for paragraph in read.paragraphs
        for sentence in paragraph
    ]
    lists = [_listing(x, seed, parts[number].title) for number, _, x in places]
    listed = replies_by_group(lm, lists, "restatements")
    groups = [about_sentence(x, y.headings, questions, seed, parts[i].title) for i, y, x in places]
    asked = [
        [x for x in own if not strays(x, parts[number].text)]
        for (number, _, _), own in zip(places, ask_questions(lm, groups, "questions"), strict=True)
    ]
    requests = [[_asking(parts[x[0]], y) for y in z] for x, z in zip(places, asked, strict=True)]
    replies = replies_by_group(lm, requests, "answers")

    def fits(text: str) -> bool:
        return len(lm.tokenizer.encode(text, add_special_tokens=False)) < ANSWER_TOKENS

    cards = _summaries(lm, parts, free_words)
    for at, (number, read, sentence) in enumerate(places):
        headings = " ".join(read.headings)
        holds = partial(borne_out, text=sentence, headings=headings, free_words=free_words)
        cards[number] += _sentence_cards(sentence, holds, fits, listed[at], asked[at], replies[at])
    return list(cards.values())


def _sentence_cards(
    sentence: str,
    holds: Callable[[str], bool],
    fits: Callable[[str], bool],
    lists: Sequence[Reply],
    questions: Sequence[str],
    replies: Sequence[Reply],
) -> list[Card]:
    lines = (x for reply in lists for x in _listed(reply))
    stated = _fullest([x for x in lines if fits(x) and holds(x) and _has_predicate(x)])
    covered = stems(" ".join(stated))  # nothing of the document is to go untaught
    stated += [x for x in pieces(sentence, fits) if not (covered and stems(x) <= covered)]
    cards, replied = {x: Card(0, x, ()) for x in _fullest(stated)}, []
    for question, reply in zip(questions, replies, strict=True):
        tells = _is_whole(reply) and stems(reply.line) - stems(question)
        if tells and holds(reply.line):
            replied.append(Card(0, reply.line, (question,), replied=True))
        else:
            ranked = sorted(cards.values(), key=lambda x: len(x.questions))  # for ties
            nearest = max(ranked, key=lambda x: len(stems(x.answer) & stems(question)))
            cards[nearest.answer] = replace(nearest, questions=(*nearest.questions, question))
    return [*cards.values(), *replied]


def _has_predicate(statement: str) -> bool:
    """Unlike a bare name, which a small model lists as a fact too."""
    return any(word.islower() and stems(word) for word in statement.split())


def _summaries(lm: Writer, parts: Mapping[int, Record], free_words: int) -> dict[int, list[Card]]:
    topics = (read_part(x.text).headings for x in parts.values())
    asked = [f"Tell me about {': '.join(dict.fromkeys([x[0], x[-1]]))}." for x in topics]
    replies = lm.generate([*map(_asking, parts.values(), asked)], "summaries")
    cards: dict[int, list[Card]] = {number: [] for number in parts}
    for (number, part), question, reply in zip(parts.items(), asked, replies, strict=True):
        headings, _, text = part.text.partition("\n")
        if _is_whole(reply) and borne_out(reply.line, text, headings, free_words):
            cards[number].append(Card(0, reply.line, (question,), replied=True))
    return cards


def _fullest(statements: Sequence[str]) -> list[str]:
    """Without those that say no more than another."""
    kept: list[str] = []
    for statement in statements:
        if not any(is_within(statement, x) and not is_within(x, statement) for x in kept):
            kept = [*(x for x in kept if not is_within(x, statement)), statement]
    return kept


def _listing(sentence: str, seed: int, label: str) -> list[Request]:
    """Without the headings, which a small model makes the subject of whatever it lists."""
    lead = f"{_LISTED}Text: {sentence}\nFacts:\n-"
    prompt = Chat.of("List the facts in each text, in short sentences.", lead=lead)
    return [
        Request(prompt, _LIST_TOKENS, label, x, f"{seed} {sentence}", lambda text: "\n\n" in text)
        for x in _TEMPERATURES
    ]


def _listed(reply: Reply) -> Iterator[str]:
    """The items of a list, but for one that was cut off."""
    text = f"-{reply.text}" + "\n" * bool(reply.end)
    return map(str.strip, re.findall(r"(?m)^-(.+)\n", text))


def _asking(part: Record, question: str) -> Request:
    return Request(answering(part.text, question), ANSWER_TOKENS, part.title, stop=line_ended)


def _is_whole(reply: Reply) -> bool:
    return bool(reply.line and (reply.end or line_ended(reply.text)))
