"""What people ask about a subject: which wordings mean the same, and which something else.

A small model cannot tell the two apart, and a paraphrase that is trained as a negative undoes its
fact. So both come from a file, and whatever might mean the same as a fact is used as neither.
"""

import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product, zip_longest
from typing import NamedTuple

import snowballstemmer

from retentia.components.data.matching import words
from retentia.components.data.wording import QUESTION_WORDS, content_words, whole

SUBJECT = "X"
_LETTER = "Xˣ"  # stands for an X of the question's own, as in "Model X"
_ASKS = ("who", "what", "when", "where", "whether")
_NAMED = (
    "{Asks} is the {name} of X",
    "{Asks} was X's {name}",
    "{Asks}'s X's {name}",
    "What was the {name} for X",
    "The {name} of X is {asks}",
    "Name the {name} of X",
    "Tell me X's {name}",
)
_NAMED_BY = {
    "who": ("What is the name of X's {name}", "Which person is the {name} of X"),
    "what": ("Which {name} does X have", "X has what {name}"),
}
# Nouns that only spell out a question word, as in "in what year".
_CUES = {"when": "year date day", "where": "city town place location", "who": "person people"}
_CUED = {noun: asks for asks, nouns in _CUES.items() for noun in nouns.split()}
_FILLERS = frozenset(words("name named called kind type sort tell please give i person"))
_BE = frozenset(["is", "are", "was", "were", "s", "be", "been"])
_STEMMER = snowballstemmer.stemmer("english")


class Gist(NamedTuple):
    """What is left of a question when its grammar and its subject are taken away."""

    asks: str
    stems: frozenset[str]
    acts: bool  # "Whom does X coach?" and "Who is X the coach of?", unlike "Who coaches X?"

    def may_overlap(self, other: "Gist") -> bool:
        """Whether the one might be the other with a word more."""
        alike = self.asks == other.asks or "what" in (self.asks, other.asks)
        if not (self.stems and other.stems):
            return self[:2] == other[:2]
        return alike and (self.stems <= other.stems or other.stems <= self.stems)


def with_placeholder(question: str, subject: str) -> str:
    """With X for the subject, and for a "the" or "the film" before it."""
    parts = _described(subject).split(question)
    return SUBJECT.join(re.sub(whole(SUBJECT), _LETTER, part) for part in parts)


def mention(question: str, subject: str) -> str:
    """What `with_placeholder` replaces, as it would stand within a sentence."""
    found = _described(subject).search(question)
    return "t" + found[0][1:] if found and found[0] != subject else subject


def _described(subject: str) -> re.Pattern[str]:
    noun = r"(?!(?:of|in|for|by|to|at|on)\b)[a-z]+ "
    return re.compile(rf"(?:\b[Tt]he (?:{noun})?)?{whole(subject)}")


def with_subject(question: str, subject: str) -> str:
    """The reverse, with the mark that ends it."""
    text = re.sub(whole(SUBJECT), lambda _: subject, question.rstrip("?.")).replace(_LETTER, "X")
    return text + ("." if text.startswith(("Name ", "Tell ")) else "?")


@cache
def gist(question: str) -> Gist:
    """Of a question that has X for its subject."""
    said = list(words(question))
    at = next((i for i, word in enumerate(said) if word in QUESTION_WORDS), None)
    first = "what" if at is None else {"which": "what", "whom": "who"}.get(said[at], said[at])
    if at is None and said and not content_words(said[0]) and said[0] != "the":
        first = "whether"
    elif at is not None and first == "what" and "".join(said[at + 1 : at + 2]) in _CUED:
        first = _CUED[said.pop(at + 1)]
    before, _, after = (part.split() for part in f" {' '.join(said)} ".partition(" x "))
    telling = [x for x in before + after if content_words(x) and x not in _FILLERS and x != "x"]
    acts = bool(after) and after[0] in telling and not _BE.intersection(before)
    acts |= after[:1] in (["the"], ["a"], ["an"]) and after[-1] == "of"
    acts |= not after and (first == "whose" or (first == "who" and before[-1:] == ["by"]))
    if before[:2] in (["when", "does"], ["when", "do"]):  # asks for an hour, and for no year
        first, telling = "what", [*telling, "time"]
    asks = first if first in _ASKS else "what"
    return Gist(asks, frozenset(_STEMMER.stemWords(telling)), acts)


@dataclass(frozen=True)
class Attribute:
    """One line of an attributes file."""

    asks: str
    names: tuple[str, ...]
    questions: tuple[str, ...]  # with X for the subject

    @cached_property
    def named(self) -> list[str]:
        """The questions that ask for it by a name."""
        asks = "who" if self.asks == "who" else "what"
        forms = (*_NAMED, *_NAMED_BY.get(self.asks, ()))
        return [
            form.format(asks=asks, Asks=asks.capitalize(), name=name)
            for name in self.names
            for form in forms
        ]

    @cached_property
    def gists(self) -> frozenset[Gist]:
        named = [f"{self.asks} is the {name} of X" for name in self.names]  # "When is the date…"
        return frozenset(map(gist, [*named, *self.named, *self.questions]))

    def is_asked_by(self, asked: Gist) -> bool:
        """Whether the question holds one of its wordings, and no word that none of them has."""
        if not asked.stems and asked.asks == "what":  # "What is X?" tells too little
            return False
        known = frozenset().union(*(own.stems for own in self.gists))
        return asked.stems <= known and any(
            own.asks == asked.asks
            and own.acts == asked.acts
            and own.stems <= asked.stems
            and bool(own.stems) == bool(asked.stems)
            for own in self.gists
        )

    def wordings(self, draws: random.Random) -> list[str]:
        """All of them in random order, with its own questions and its names in turn."""
        lists = (draws.sample(own, len(own)) for own in (self.questions, self.named))
        return [x for pair in zip_longest(*lists) for x in pair if x]

    def name_in(self, question: str) -> str | None:
        """The longest of its names that the question holds."""
        held = (x for x in self.names if x in question and re.search(whole(x), question))
        return max(held, key=len, default=None)


def asked_for(question: str, attributes: Sequence[Attribute]) -> Attribute | None:
    """The attribute that a question with X asks for, unless it could be either of two."""
    asked = gist(question)
    found = [x for x in attributes if x.is_asked_by(asked)]
    found = [x for x in found if asked in x.gists] or found
    return found[0] if len(found) == 1 else None


def siblings(question: str, attributes: Sequence[Attribute]) -> list[Attribute]:
    """The attributes that a question with X surely does not ask for."""
    own = asked_for(question, attributes)
    if own:
        return [x for x in attributes if x.gists.isdisjoint(own.gists)]
    asked, parts = gist(question), chained(question, attributes)
    return [x for x in attributes if x in parts or not any(map(asked.may_overlap, x.gists))]


def may_ask_for(question: str, fact: str, attributes: Sequence[Attribute]) -> bool:
    """Whether one question with X might ask what another does."""
    own = asked_for(question, attributes)
    return own not in siblings(fact, attributes) if own else gist(question).may_overlap(gist(fact))


def chained(question: str, attributes: Sequence[Attribute]) -> list[Attribute]:
    """The links of "the father of the wife of X". Empty where a question has fewer than two."""
    names = {x: name for x in attributes if (name := x.name_in(question))}
    links = [x for x, name in names.items() if re.search(rf"{name} of|'s {name}", question)]
    spelt = {names[x] for x in links}
    return links if any(a not in b and b not in a for a in spelt for b in spelt) else []


@cache
def parse_attributes(text: str, source: object = "The attributes") -> tuple[Attribute, ...]:
    """Lines of `what is asked for | names | questions`, with semicolons between wordings."""
    return tuple(
        _parse(line, f"{source}, line {number}")
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip() and not line.lstrip().startswith("#")
    )


def _parse(line: str, place: str) -> Attribute:
    asks, *lists = (part.strip() for part in line.split("|"))
    if asks.lower() not in _ASKS or len(lists) not in (1, 2):
        raise ValueError(
            f"{place}: expected one of {', '.join(_ASKS)}, then names, then questions, between "
            "bars, as in 'who | owner; proprietor | Who owns X'."
        )
    names, questions = (
        [x.strip(" ?") for x in own.split(";") if x.strip()] for own in [*lists, ""][:2]
    )
    if lacking := [x for x in questions if not re.search(whole(SUBJECT), x)]:
        raise ValueError(f"{place}: '{lacking[0]}' has no X to stand for the subject.")
    if not names and not questions:
        raise ValueError(f"{place}: the attribute has neither a name nor a question.")
    return Attribute(asks.lower(), tuple(names), tuple(x for y in questions for x in _spelt_out(y)))


def _spelt_out(question: str) -> Iterator[str]:
    for chosen in product(*(word.split("/") for word in question.split())):
        yield " ".join(chosen).replace("_", " ")
