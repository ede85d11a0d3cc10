"""Whether a document's sentence bears out what a model says of it, judged by its words."""

import re
from difflib import SequenceMatcher
from itertools import pairwise

import snowballstemmer

from retentia.components.data.matching import words
from retentia.components.data.wording import EXACT_WORDS, NEGATIONS, content_words

# Words that a claim may bring in, since they state nothing by themselves
_PLAIN = frozenset(
    words("yes also he she they his her their them this these those there been being named called"),
)
CONDITIONS = frozenset(words("if unless except provided whenever"))  # they govern a whole sentence
RESERVATIONS = CONDITIONS.union(
    NEGATIONS - {"without"},
    words("nobody nothing rarely seldom hardly false falsely wrongly untrue deny denies denied"),
    words("myth allegedly reportedly supposedly"),
)
_QUALIFIERS = RESERVATIONS.union(words("without only may might would could than claim claimed"))
_STEMMER = snowballstemmer.stemmer("english")
_BOUNDARY = re.compile(r"(?:[,;:] |[()，；：]| (?=(?:and|but|while|whereas|which|who) ))")
_AGENT = re.compile(r"\bby (?=(\S+ ?\S*))")
_RELATIVE = re.compile(r"\s*(?:which|who|whose)\b")


def borne_out(claim: str, text: str, headings: str = "", free_words: int = 0) -> bool:
    """Whether `claim` keeps to the content words of `text`, in order, and joins no clauses wrongly.

    Up to `free_words` may be new or out of order. A name or number must come from `text` or
    `headings` all the same. A false claim in the words and order of the text can pass.
    """
    said, known = set(words(claim)), f"{headings} {text}"
    names = " ".join(x for x in claim.split()[1:] if x[0].isupper())
    exact = {x for x in said if x in EXACT_WORDS or any(map(str.isdigit, x))}
    if not (stems(names) <= stems(known) and exact <= set(words(known))):
        return False
    clauses, own = _BOUNDARY.split(text), _sequence(claim)
    places = [(at, stem) for at, clause in enumerate(clauses) for stem in _sequence(clause)]
    blocks = SequenceMatcher(None, own, [x for _, x in places], False).get_matching_blocks()
    matched = [place for _, start, size in blocks for place in range(start, start + size)]
    if not matched or len(own) - len(matched) > min(free_words, len(matched)):
        return False
    agents = {x for after in _AGENT.findall(text) for x in _sequence(after)[:1]}
    if agents.intersection(own[1:]) and "by" not in said:  # "was beaten by Orm" is no "beat Orm"
        return False
    drawn_on = {x for place in matched for x in words(clauses[places[place][0]])}
    if not (drawn_on & _QUALIFIERS | CONDITIONS.intersection(words(text))) <= said:
        return False
    if not _directions(claim) <= _directions(text):
        return False
    for last, place in pairwise(matched):
        at = places[place][0]
        if at == places[last][0]:  # a number in between may be the one that belongs here
            if any(stem.isdigit() for _, stem in places[last + 1 : place]):
                return False
            continue
        # A clause is entered at its start, or it has a subject of its own. A relative clause
        # speaks of what stands just before it.
        skipped = {
            stem
            for clause, stem in places[last + 1 : place]
            if clause == at or _RELATIVE.match(clauses[at])
        }
        if not skipped <= set(own):
            return False
    return True


def stems(text: str) -> frozenset[str]:
    """Of the content words."""
    return frozenset(_sequence(text))


def is_within(statement: str, other: str) -> bool:
    """Whether `other` has all its content words, in their order."""
    rest = iter(_sequence(other))
    return all(stem in rest for stem in _sequence(statement))


def _directions(text: str) -> set[tuple[str, ...]]:
    found = re.findall(r"(?i)\b(to|from) (?=(\S+ ?\S*))", text)
    return {(way.lower(), *_sequence(after)[:1]) for way, after in found}


def _sequence(text: str) -> list[str]:
    content = content_words(text) - _PLAIN
    return list(_STEMMER.stemWords([x for x in words(text) if x in content]))
