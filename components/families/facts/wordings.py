"""Further wordings of a question that grammar wrote for a statement.

Such a question is bare, as in "What did Pia win?". People name the kind of thing that they ask for,
use a noun for the verb, and bring in other words of the statement.
"""

import random
import re
from collections.abc import Iterator
from itertools import islice

from lemminflect import getAllLemmas

from retentia.components.data.gaps import Gap, find_gaps
from retentia.components.data.matching import holds
from retentia.components.data.records import Record
from retentia.components.data.wording import content_words, whole
from retentia.components.families.document.parts import sentences

_INVERTED = re.compile(r"(What|Where) ((?:do|does|did|is|are|was|were) .*?)( (?:for|at|on|in))?\?")
_OPENING = re.compile(r"(?:\w+ )?(?:[Ww]hich|what|How) \w+|\w+")
_ANY_KIND = {"What": ("thing", "subject", "kind of work"), "Where": ("city", "place", "location")}
# Verbs that make their object the subject's own, unlike "sue" and "leave"
_BELONGING = re.compile(
    r"\b(?:own|run|lead|head|direct|manage|coach|chair|found|join|win|receive|attend|study|teach"
    r"|work|play|write|drive|use|end|operate|employ|keep|carry)\b"
)
_COUNTED = re.compile(r"((?:How many|Which) \w+ do(?:es)? .+?) ([a-z]+(?: on)?)\?")
_MIXED = 6  # wordings from the statement's words in any order


def stated_wordings(fact: Record, subject: str, draws: random.Random) -> list[str]:
    """None for a fact whose question was not written from its context."""
    gaps = find_gaps(sentences(fact.context)) if fact.context else []
    gap = next((x for x in gaps if fact.question in (*x.questions, *x.whole)), None)
    if not (gap and fact.context and gap.answer == fact.answer):
        return []
    forms = [*_by_kind(fact, subject), *_by_doer(fact.question, subject), *gap.whole]
    forms += [x.replace("At what", "What").replace("In what", "Which") for x in gap.questions[1:2]]
    if counted := _COUNTED.fullmatch(fact.question):
        forms += [
            f"{counted[1]} {verb}?" for verb in ("have", "use") if _BELONGING.match(counted[2])
        ]
    forms += [x.replace(" our ", " the ") for x in forms[::2]]
    forms += islice(_mixed(fact, gap, subject, draws), _MIXED)
    kept = [x for x in dict.fromkeys(forms) if holds(x, [subject]) and not holds(x, [fact.answer])]
    return draws.sample(kept, len(kept))


def _is_noun(word: str) -> bool:
    return bool(content_words(word)) and "NOUN" in getAllLemmas(word.lower())


def _by_kind(fact: Record, subject: str) -> Iterator[str]:
    """With a noun of the answer: "Which prize did Pia win?" for "the Orm Prize"."""
    if not (found := _INVERTED.fullmatch(fact.question)):
        return
    asks, rest, last = found.groups()
    led = re.search(rf"(\w+) (?:the )?{whole(fact.answer)}", fact.context or "")
    lead = led[1] if led and asks == "Where" else (last or "").strip()
    ends = fact.answer.removeprefix("his ").removeprefix("her ").split()
    own = [x.lower() for x in dict.fromkeys([ends[-1], ends[0]]) if _is_noun(x)]
    own = own if len(ends) > 1 and not fact.answer.islower() else []
    if rest.startswith(("is the", "was the")) and asks == "What":
        return
    for noun in (*own, *_ANY_KIND[asks]):
        yield f"{'Which' if noun in own else 'What'} {noun} {rest} {lead}".rstrip() + "?"
        if lead:
            yield f"{lead.capitalize()} which {noun} {rest}?"
    for noun in own if _BELONGING.search(rest) else ():
        yield f"What is {subject}'s {noun}?"
        yield f"Which {noun} does {subject} have?"
        yield f"With which {noun} is {subject} associated?"


def _by_doer(question: str, subject: str) -> Iterator[str]:
    """ "Who manages Orm?" as "Who is the manager of Orm?"."""
    if not (found := re.fullmatch(rf"Who (\w+) ((?:the )?{whole(subject)}.*)\?", question)):
        return
    for verb in getAllLemmas(found[1], "VERB").get("VERB", ())[-1:]:
        stem = verb.removesuffix("e")
        for noun in islice(filter(_is_noun, (f"{stem}er", f"{stem}or", verb)), 1):
            yield from (f"Who {x} the {noun} of {found[2]}?" for x in ("is", "was"))
            yield f"Who is {found[2]}'s {noun}?"


def _mixed(fact: Record, gap: Gap, subject: str, draws: random.Random) -> Iterator[str]:
    """The question's content words and some others of the statement, behind its question word."""
    openings = [x[0] for y in gap.questions[:2] if (x := _OPENING.match(y))]
    openings = [x for x in openings if re.search(r"(?i)\b(?:wh|how)", x)]
    place = re.compile(f"{whole(subject)}|{whole(fact.answer)}")
    asked, said = (
        [x for x in place.sub("", text).rstrip("?.").split() if content_words(x)]
        for text in (_OPENING.sub("", fact.question, count=1), fact.context or "")
    )
    further = [x for x in said if not any(x[:3] == y[:3] for y in asked)]
    while openings:
        chosen = [subject, *asked, *(x for x in further if draws.random() < 0.5)]
        draws.shuffle(chosen)
        helper = draws.choice(["did", "does", "is", "was", "is the"])
        yield f"{draws.choice(openings)} {helper} {' '.join(chosen)}?"
