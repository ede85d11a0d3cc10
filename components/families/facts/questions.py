"""The questions of a rehearsal: those that ask for a fact, and those that only look as if they did.

The paper's are q ~ M(· | I_q, C). Here they are filtered, and made up to number by rules.
"""

import random
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from heapq import nlargest
from itertools import cycle, islice, zip_longest
from typing import TypeVar

from transformers import PreTrainedTokenizerBase

from retentia.components.data.attributes import (
    SUBJECT,
    Attribute,
    asked_for,
    chained,
    gist,
    mention,
    parse_attributes,
    siblings,
    with_placeholder,
    with_subject,
)
from retentia.components.data.matching import holds, words
from retentia.components.data.records import Record
from retentia.components.data.wording import (
    EXACT_WORDS,
    QUESTION_WORDS,
    STAND_INS,
    about_subject,
    content_words,
    find_subject,
    fragments,
    rewordings,
    similar_names,
    whole,
)
from retentia.components.families.facts.settings import RehearsalSettings
from retentia.components.families.facts.wordings import stated_wordings
from retentia.components.families.writer import Writer
from retentia.components.models.chat import Chat
from retentia.components.models.generation import Request

_INSTRUCTION = "Paraphrase this question in several ways, using different words:"
_OPENINGS = ("", " Which", "", " What")
_SPARE_TOKENS = 8  # by which a proposal may outgrow the question
_NEIGHBOURS = 2  # the lines on either side of an attribute's that are close to it in meaning
# One or two nouns that name what is asked for, as in "the head chef of X" and "X's head chef".
_NOUNS = re.compile(r"\bthe (\w+)(?: (\w+))? (?:of|for|at) X\b|\bX['’]s? (\w+)(?: (\w+))?\W*$")
_PLAIN_WORDS = words("who what which is was are were X's the name of for at tell me")

# Each says more than the other names of its attribute: a child need not be a son.
_NARROW = frozenset(["son", "daughter", "wife", "husband", "king", "queen"])

Item = TypeVar("Item")


@dataclass(frozen=True)
class Questions:
    """What to rehearse for one fact."""

    asking: list[str]  # ask for the fact; its own question comes first
    same_subject: list[str]  # ask for something else about its subject, or for nothing
    other_subjects: list[str]  # ask the same about another subject
    contrasts: list[str]  # ask for something else about its subject, in nearly its own words


def write_questions(
    lm: Writer, facts: Mapping[int, Record], settings: RehearsalSettings, *, trusted: bool = False
) -> list[Questions]:
    """A fact's questions depend on that fact and the settings alone.

    Args:
        trusted: The writer knows a synonym from another word, so its proposals may use new ones.
    """
    groups = [_proposals(lm.tokenizer, x, f"Record {i + 1}", settings) for i, x in facts.items()]
    replies = iter(lm.generate([request for own in groups for request in own], "questions"))
    proposed = (
        [(opening + next(replies).text).strip() for _, opening in zip(own, cycle(_OPENINGS))]
        for own in groups
    )
    return [_select(x, y, settings, trusted) for x, y in zip(facts.values(), proposed, strict=True)]


def _proposals(
    tokenizer: PreTrainedTokenizerBase, fact: Record, label: str, settings: RehearsalSettings
) -> list[Request]:
    """Ask for the same question in other words."""
    passage = f"{fact.context}\n\n" if fact.context else ""
    user = f"{passage}{_INSTRUCTION} {fact.question}"
    return [
        Request(
            Chat.of(user, lead=f"1. {fact.question}\n2.{opening}"),
            len(tokenizer.encode(fact.question)) + _SPARE_TOKENS,
            label,
            settings.temperature,
            seed=f"{settings.seed} {fact.question} proposal {number}",
            stop=_question_ended,
        )
        for number, opening in zip(range(settings.proposals), cycle(_OPENINGS))
    ]


def _select(
    fact: Record, proposed: list[str], settings: RehearsalSettings, trusted: bool
) -> Questions:
    draws = random.Random(f"{settings.seed} {fact.question}")
    subject = find_subject(fact.question, fact.subject)
    attributes = parse_attributes(settings.attributes)
    kept = [x for x in proposed if _asks_for(fact, subject, x)]
    if subject:
        own = with_placeholder(fact.question, subject)
        kept = [x for x in kept if _means(with_placeholder(x, subject), own, attributes, trusted)]
    # The rules work on the model's wordings as well as on the user's.
    sources = _distinct([fact.question, *kept])
    streams = [rewordings(text, subject, draws) for text in [fact.question, *sources]]
    ruled = [text for texts in zip(*streams, strict=True) for text in texts]
    asking = _distinct([*sources, *ruled])[: settings.questions]
    if subject is None:
        return Questions(asking, [], [], [])

    # Neither an article nor an odd order of words may tell the fact's questions from the others.
    def spelt(question: str) -> str:
        return with_subject(
            question, draws.choice([subject, *[mention(fact.question, subject)] * 2])
        )

    recasts = [x for x in _recasts(own, attributes, draws) if not _narrows(x, own)]
    recasts = [*map(spelt, recasts[: settings.recasts])]
    if stated := stated_wordings(fact, subject, draws):
        recasts = [*_in_turn(stated, recasts)][: 2 * settings.recasts]
    asking = _distinct([*asking, *recasts])
    contrasts = [*islice(_contrasts(own, attributes, draws), settings.same_subject // 2)]
    count = settings.same_subject - len(contrasts)
    others = [spelt(x) for x in islice(_siblings(own, attributes, draws), count)]
    others[3::4] = [draws.choice([*rewordings(x, subject, draws)]) for x in others[3::4]]
    about = about_subject(subject, draws)[: count // 8 if others else None]
    mentions = islice(fragments(fact.question, subject, draws), settings.fragments)
    same_subject = [*_distinct([*about, *others])[:count], *mentions]

    # Pairs that differ in the subject alone tie the answer to it, and not to the wording.
    strangers = [x for x in STAND_INS if not content_words(x) & content_words(subject)]
    similar = islice(similar_names(subject, draws), len(strangers))
    names = _in_turn(similar, draws.sample(strangers, len(strangers)))
    place = re.compile(whole(subject))
    forms = [text for other in asking if place.search(other) for text in (fact.question, other)]
    swapped = [
        re.sub(r"\b([Tt]he) [Tt]he ", r"\1 ", name.join(place.split(form)))
        for name, form in zip(islice(names, settings.other_subjects), cycle(forms[1:]))
    ]
    return Questions(asking, same_subject, _distinct(swapped), _distinct(map(spelt, contrasts)))


def _asks_for(fact: Record, subject: str | None, question: str) -> bool:
    """Whether a proposal is whole, stays on the subject, and does not give the answer away."""
    if not question.endswith("?") or "\n" in question:
        return False
    if holds(question, fact.answers) and not holds(fact.question, fact.answers):
        return False
    if not holds(question, [subject or fact.question]) or _exact(question) != _exact(fact.question):
        return False
    # The teacher gives the fact's answer to almost anything, so "where" must not replace "when".
    allowed = {"what", "which", *words(fact.question)}
    if any(char.isdigit() for char in fact.answer):
        allowed.add("when")
    asking = set(words(question)).intersection(QUESTION_WORDS)
    return bool(asking) and asking <= allowed


def _exact(question: str) -> set[str]:
    """Its numbers and negations."""
    return {x for x in words(question) if x in EXACT_WORDS or any(map(str.isdigit, x))}


def _means(proposal: str, own: str, attributes: Sequence[Attribute], trusted: bool) -> bool:
    """Whether a proposal asks what the fact's own question does. Both have X for the subject."""
    new, old, asked = gist(proposal), gist(own), asked_for(proposal, attributes)
    if _narrows(proposal, own):
        return False
    if asked:
        return asked == asked_for(own, attributes) or new == old
    links = [[x.name_in(text) for x in chained(text, attributes)] for text in (proposal, own)]
    if links[0] != links[1]:
        return False
    if links[0]:  # "the wife of the father" is not "the father of the wife"
        return _links_in_order(proposal) == _links_in_order(own)
    return trusted or (new.stems == old.stems and new.acts == old.acts)


def _narrows(question: str, own: str) -> bool:
    return not _NARROW.intersection(words(question)) <= set(words(own))


def _links_in_order(question: str) -> list[str]:
    return re.findall(r"(\w+) of\b|'s (\w+)", question.replace("name of", ""))


def _recasts(own: str, attributes: Sequence[Attribute], draws: random.Random) -> list[str]:
    """The other wordings of the attribute that is asked for, in the file or by its name alone."""
    if asked := asked_for(own, attributes):
        return asked.wordings(draws)
    if not (found := _NOUNS.search(own)):
        return []
    # Only a name that is all of its phrase: the "head" of "the head chef" is no chief executive.
    phrase = " ".join(filter(None, found.groups()))
    names = [name for x in attributes if phrase in x.names for name in x.names if name != phrase]
    named = Attribute("who" if gist(own).asks == "who" else "what", (phrase,), ())
    # "Who is on the board of X?" does not ask for the board.
    plain = set(words(own)) <= {*words(phrase), *_PLAIN_WORDS}
    by_name = named.wordings(draws) if attributes and plain else []
    return [*_in_turn((own.replace(phrase, name) for name in names), by_name)]


def _siblings(own: str, attributes: Sequence[Attribute], draws: random.Random) -> Iterator[str]:
    """Questions about X that surely ask for something else, the most alike ones often."""
    others, asked, stems = siblings(own, attributes), asked_for(own, attributes), gist(own).stems
    anywhere = draws.sample(others, len(others))
    alike = [x for x in anywhere if x.asks == (asked or gist(own)).asks]
    place = {attribute: line for line, attribute in enumerate(attributes)}
    sharing = [x for x in alike if any(stems & y.stems for y in x.gists)]
    nearest = sorted(others, key=lambda x: abs(place[x] - place[asked])) if asked else []
    nearest = [*chained(own, attributes), *_in_turn(nearest, sharing[:3])]
    worded = ((x.wordings(draws)[draws.random() < 0.5 :] or x.questions)[0] for x in nearest)
    chosen = ((draws.choice(x.wordings(draws)[:4]) for x in own) for own in (alike, anywhere))
    return _in_turn(worded, _swaps(own, asked, alike or anywhere, draws), *chosen)


def _contrasts(own: str, attributes: Sequence[Attribute], draws: random.Random) -> Iterator[str]:
    """The wordings of other attributes, from those that are most like the fact's on."""
    asked = asked_for(own, attributes)
    forms = [own, *asked.questions, *asked.named[:1]] if asked else [own]
    line = attributes.index(asked) if asked else len(attributes) + _NEIGHBOURS
    neighbours = attributes[max(0, line - _NEIGHBOURS) : line + _NEIGHBOURS + 1]
    ranked = []
    for other in siblings(own, attributes):
        near = (other in neighbours) / 2 + (other.asks == (asked or gist(own)).asks) / 8
        scores = (
            (_likeness(x, own) + max(_likeness(x, y) for y in forms) + draws.random() / 4, x)
            for x in (*other.questions, *other.named)
        )
        # Each further wording of one attribute tells less.
        ranked += [(x + near - place / 6, y) for place, (x, y) in enumerate(nlargest(3, scores))]
    yield from (question for _, question in sorted(ranked, reverse=True))


def _likeness(one: str, other: str) -> float:
    """The share of their words that two questions have in common, plus that of the telling ones."""
    pairs = (_word_set(one), _word_set(other)), (gist(one).stems, gist(other).stems)
    return sum(len(x & y) / max(1, len(x | y)) for x, y in pairs)


@cache
def _word_set(question: str) -> frozenset[str]:
    return frozenset(words(question))


def _swaps(
    own: str, asked: Attribute | None, others: Sequence[Attribute], draws: random.Random
) -> Iterator[str]:
    """The question with one word that tells what it asks replaced by another attribute's name."""
    names = [x.names[0] for x in others if x.names and not x.name_in(own)]
    names = [name for name in names if " " not in name]
    found = _NOUNS.search(own)
    telling = [x for x in (found.groups() if found else ()) if x and gist(x).stems]
    if not telling and not asked:
        rest = [x for x in re.findall(r"\w+", own) if x != SUBJECT and gist(x).stems]
        telling = sorted(rest, key=len)[-1:]
    for word, name in zip(cycle(telling), draws.sample(names, min(4, len(names)))):
        yield re.sub(whole(word), name, own, count=1)


def _in_turn(*lists: Iterable[Item]) -> Iterator[Item]:
    return (x for each in zip_longest(*lists) for x in each if x)


def _distinct(questions: Iterable[str]) -> list[str]:
    first: dict[tuple[str, ...], str] = {}
    for question in questions:
        first.setdefault(words(question), question)
    return list(first.values())


def _question_ended(text: str) -> bool:
    return "?" in text or "\n" in text
