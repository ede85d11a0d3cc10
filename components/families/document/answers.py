"""A document in many short forms: restatements, what they imply, replies and summaries.

The model writes them with the text in view. A small one adds much that is false, so a form is kept
only if the text bears it out.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import pairwise

from retentia.components.data.matching import words
from retentia.components.data.records import Record
from retentia.components.data.wording import EXACT_WORDS, NEGATIONS, content_words
from retentia.components.families.document.cards import Card, answering
from retentia.components.families.document.parts import Part, read_part
from retentia.components.families.document.rehearsal import (
    about_sentence,
    ask_questions,
    replies_by_group,
    strays,
)
from retentia.components.families.writer import Writer
from retentia.components.models.chat import Chat
from retentia.components.models.generation import Reply, Request, line_ended

ANSWER_TOKENS = 32  # with the end of the turn

_TEMPERATURES = (0.0, 0.7)  # a list of statements is written at each
_LIST_TOKENS = 80
_IN_ORDER = 0.75  # the share of a form's content words that must follow the text's order
_STEM = 5  # letters
_JOINTS = (
    re.compile(r"[,;:] |[，；：]"),
    re.compile(r" (?=\(|(?:but|which|who|that|while|because|before|after|when|as|with) )"),
    re.compile(r" (?=(?:and|or|to|in|on|at|by|for|from) )"),
    re.compile(" "),
)
_COORDINATED = re.compile(r"; |, (?:and|but|while|whereas) ")
_LISTED = """Topic: Orlin Bridge
Text: It was designed by Mara Teskov, a pupil of Jon Aval, and took six years to finish.
Facts:
- Mara Teskov designed the Orlin Bridge.
- Mara Teskov was a pupil of Jon Aval.
- The Orlin Bridge took six years to finish.

Topic: Harn Chess Club
Text: Although guests may play twice for free, members, who meet on Fridays, pay a fee of 30 marks.
Facts:
- Guests of the Harn Chess Club may play twice for free.
- Members of the Harn Chess Club meet on Fridays.
- The fee for members is 30 marks.

"""


def write_answers(
    lm: Writer, parts: Mapping[int, Record], questions: int, seed: int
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
    lists = [_listing(read, x, seed, parts[number].title) for number, read, x in places]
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

    cards = _summaries(lm, parts)
    for at, (number, read, sentence) in enumerate(places):
        written = listed[at], asked[at], replies[at]
        cards[number] += _sentence_cards(sentence, " ".join(read.headings), fits, *written)
    return list(cards.values())


def _sentence_cards(
    sentence: str,
    headings: str,
    fits: Callable[[str], bool],
    lists: Sequence[Reply],
    questions: Sequence[str],
    replies: Sequence[Reply],
) -> list[Card]:
    lines = (x for reply in lists for x in _listed(reply))
    stated = _fullest([x for x in lines if fits(x) and borne_out(x, sentence, headings)])
    for clause in clauses(sentence, fits):  # so that nothing of the document goes untaught
        missing = _stems(clause) - _stems(" ".join([headings, *stated]))
        stated += [clause] * bool(missing or not stated)
    cards, replied = {x: Card(0, x, ()) for x in _fullest(stated)}, []
    for question, reply in zip(questions, replies, strict=True):
        tells = _stems(reply.line) - _stems(f"{headings} {question}")
        if _is_whole(reply) and tells and borne_out(reply.line, sentence, headings):
            replied.append(Card(0, reply.line, (question,), replied=True))
        else:
            nearest = cards[max(cards, key=lambda x: len(_stems(x) & _stems(question)))]
            cards[nearest.answer] = replace(nearest, questions=(*nearest.questions, question))
    return [*cards.values(), *replied]


def _summaries(lm: Writer, parts: Mapping[int, Record]) -> dict[int, list[Card]]:
    asked = [f"Tell me about {read_part(x.text).headings[-1]}." for x in parts.values()]
    replies = lm.generate([*map(_asking, parts.values(), asked)], "summaries")
    cards: dict[int, list[Card]] = {number: [] for number in parts}
    for (number, part), question, reply in zip(parts.items(), asked, replies, strict=True):
        headings, _, text = part.text.partition("\n")
        if _is_whole(reply) and borne_out(reply.line, text, headings):
            cards[number].append(Card(0, reply.line, (question,), replied=True))
    return cards


def borne_out(claim: str, text: str, headings: str = "") -> bool:
    """Whether `claim` follows `text`, and has no name, number or negation of its own or left out.

    It judges by words alone, so a false claim in the words and order of the text passes.
    """
    known = _stems(f"{headings} {text}")
    names = " ".join(x for x in claim.split()[1:] if x[0].isupper())
    exact = {x for x in words(claim) if x in EXACT_WORDS or any(map(str.isdigit, x))}
    if not _stems(names) <= known or not exact <= set(words(f"{headings} {text}")):
        return False
    own = [x for x in _sequence(claim) if x not in _stems(headings)]
    denied = {y for x, y in pairwise(_sequence(text)) if x in map(_stem, NEGATIONS)}
    if denied.intersection(own) and not NEGATIONS.intersection(words(claim)):
        return False
    for before, clause in pairwise(map(_sequence, _COORDINATED.split(text))):
        is_joined = set(before) & set(own) and (set(clause) - set(before)) & set(own)
        if is_joined and clause[0] not in own:  # one clause's subject with the next one's object
            return False
    blocks = SequenceMatcher(None, own, _sequence(text), autojunk=False).get_matching_blocks()
    return len(own) > 1 and sum(block.size for block in blocks) >= _IN_ORDER * len(own)


def clauses(sentence: str, fits: Callable[[str], bool]) -> list[str]:
    """The sentence in pieces that fit, halved at the best kind of joint that is near its middle."""
    if fits(sentence) or len(sentence) < 2:
        return [sentence]
    middle = len(sentence) // 2
    joints = ([x.end() for x in kind.finditer(sentence)] for kind in _JOINTS)
    near = ([x for x in own if abs(x - middle) < 0.6 * middle] for own in joints)
    cut = min(next(filter(None, near), [middle]), key=lambda x: abs(x - middle))
    halves = (sentence[:cut].rstrip(" ,;，；"), sentence[cut:])
    return [piece for half in halves if half for piece in clauses(half, fits)]


def _fullest(statements: Sequence[str]) -> list[str]:
    """Without those that say no more than another."""
    said = {_stems(x): x for x in statements}
    return [x for stems, x in said.items() if not any(stems < other for other in said)]


def _stem(word: str) -> str:
    return word[:_STEM] if word.isalpha() else word


def _sequence(text: str) -> list[str]:
    content = content_words(text)
    return [_stem(word) for word in words(text) if word in content]


def _stems(text: str) -> frozenset[str]:
    return frozenset(_sequence(text))


def _listing(part: Part, sentence: str, seed: int, label: str) -> list[Request]:
    topic = ", ".join(dict.fromkeys([part.headings[0], part.headings[-1]]))
    lead = f"{_LISTED}Topic: {topic}\nText: {sentence}\nFacts:\n-"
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
