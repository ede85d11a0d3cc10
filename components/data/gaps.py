"""Questions for the parts of an English clause.

Each puts a question word in the place of one part, so it says nothing that the sentence does not.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from lemminflect import getAllInflections

from retentia.components.data.clauses import Clause, is_unclear, read_clauses, reports_speech
from retentia.components.data.english import (
    ARTICLES,
    BE,
    CLOSED,
    NUMBER,
    PERSON,
    PLACES,
    QUOTES,
    ROUGHLY,
    Words,
    as_text,
    is_auxiliary,
    is_plural,
    looks_like_name,
    names_in,
    names_person,
    tells_time,
    verb_forms,
    word_kinds,
    word_set,
)

_NARROWING = word_set("for with without than per")
# Verbs, by what follows them: a place, something that has one doer, and an amount
_OF_PLACE = word_set(
    "be live bear base locate situate headquarter die work study teach hold find grow lie sit "
    "stand settle meet open make build found bury keep store take stay park move go travel ship "
    "dock nest sink complete finish construct erect install end"
)
_OF_ONE = word_set(
    "own run lead head manage chair coach captain make publish operate maintain direct edit host "
    "conduct govern"
)
_OF_MUCH = word_set("cost weigh charge pay earn spend owe raise")
_RECURRING = re.compile(r"[A-Z][a-z]+days|weekdays|weekends|holidays|summer|winter|night")
_DURATION = re.compile(r"(?:second|minute|hour|day|week|month|year)s?")
_MEASURES = word_set("old tall high long wide deep thick")


@dataclass(frozen=True)
class Gap:
    """A part of a sentence, with questions for it."""

    answer: str
    subject: str | None  # what the questions are about, as they spell it
    questions: Words  # the plainest first, which leaves out later phrases that do not narrow it
    whole: Words  # those that leave out nothing of the clause


def find_gaps(sentences: Sequence[str]) -> list[Gap]:
    """Those that people would sooner ask for come first."""
    ranked = [pair for x in read_clauses(sentences) if not is_unclear(x) for pair in _gaps(x)]
    gaps = [gap for _, gap in sorted(ranked, key=lambda pair: pair[0])]
    return [gap for gap in gaps if gap.subject] or gaps


def _asking(clause: Clause, lead: Words, core: Words) -> tuple[list[tuple[str, Words]], Words]:
    """Question words for a phrase, each with what stays of its lead; and the answer."""
    last, head, lemma = "".join(lead[-1:]), lead[:-1], clause.lemma
    if not lead and reports_speech(clause, core):
        return [("what", lead)], core
    if core[0] == "because":
        return [("why", lead), ("for what reason", lead)], core
    if tells_time(core) and (lead or lemma == "be" or not NUMBER.fullmatch(core[0])):
        hour = re.search(r"\d ?[ap]\.?m|\d:\d|noon|midnight|clock", as_text(core), re.IGNORECASE)
        year = re.fullmatch(r"\d{4}", as_text(core))
        other = "at what time" if hour else "in what year" if year else "on which day"
        if last in ("since", "until", "by", "from", "before", "after"):
            return [(f"{last} when", head), (f"{last} {other.partition(' ')[2]}", head)], core
        return [("when", head), (other, head)], core
    amount = core[core[0] in ROUGHLY and len(core) > 1 :]
    if size := len([*takewhile(NUMBER.fullmatch, amount)]):
        unit, is_equated = amount[size:], lemma == "be" and clause.subject != ("there",)
        if {"and", "or"} & {*unit} or any(map(NUMBER.fullmatch, unit)):  # "3 or 4 rooms"
            return [("how long" if _DURATION.fullmatch(unit[-1]) else "what", lead)], core
        many = (f"how many {as_text(unit)}", lead)
        if unit and unit[-1] in _MEASURES:
            return [(f"how {unit[-1]}", lead), many], core[:-1]
        if lemma in _OF_MUCH or not amount[0][0].isalnum() or amount[0].endswith("%"):
            return [("how much", lead), ("what", lead)], core
        if unit and _DURATION.fullmatch(unit[-1]):
            return [("how long", head if last == "for" else lead), many], core
        noun = "".join([*takewhile("of".__ne__, unit)][-1:])
        if not is_equated and word_kinds(noun) and is_plural(noun):
            return [many, (f"what number of {as_text(unit)}", lead)], core[: -len(unit)]
        return [("what", lead)], core
    bare = core[core[0] in ARTICLES and len(core) > 1 :]
    # "the town of Orm", "the river Tes", "port 8443"
    is_labelled = len(bare) > 1 and "NOUN" in word_kinds(bare[0]) and (lead or lemma != "be")
    label = bare[1 + (bare[1] == "of") :] if is_labelled else ()
    choices = []
    if lemma in _OF_MUCH and not lead and not names_in(core):
        return [("how much", lead), ("what", lead)], core
    if (
        label
        and (lead or bare[1] != "of")
        and all(looks_like_name(word) or word[0].isdigit() for word in label)
    ):
        choices, bare = [(f"which {bare[0]}", lead), (f"what {bare[0]}", lead)], label
    if lemma in _OF_PLACE and (names_in(bare) or core[0] == "the") and not names_person(core):
        if last in ("in", "at") or (last == "on" and not choices):
            choices.insert(len(choices) // 2, ("where", head))
            choices.append((f"{last} which place", head))
        elif last in ("to", "from"):
            choices.append(("where", lead))
        elif last in ("off", "near", "beside", "behind", "outside", "under"):
            return [("where", head)], (last, *core)
    said = (*clause.subject, *clause.verbs)
    is_role = any(map(PERSON.fullmatch, said[-3:] + said[:2])) or last == "by"
    is_who = names_person(core) or (
        is_role and (looks_like_name(bare[0]) or bool(PERSON.match(bare[-1])))
    )
    is_who &= last not in ("in", "at", "on", "through", "into")
    is_who |= said[-1] in BE and not lead and names_person(clause.subject) and bare != core
    is_who &= said[-1] not in ("called", "named")
    return choices or [("who" if is_who else "what", lead)], bare


def _inverted(clause: Clause) -> Words:
    """ "Pia plays" as "does Pia play"."""
    first, *others = clause.verbs
    if is_auxiliary(first) and (others or first not in ("has", "have", "had", "do", "does")):
        return (first, *clause.subject, *others)
    forms = verb_forms(clause.verbs[-1])
    # "cost" and "put" are present where they agree with their subject.
    many = is_plural(clause.subject[-1]) or is_plural(clause.subject[0]) or "VBD" not in forms
    tag = "VBZ" if "VBZ" in forms else "VBP" if many and "VBP" in forms else "VBD"
    tag = "VBD" if forms.get("VBD", forms.get(tag)) != forms.get(tag) else tag  # "found"
    helper = {"VBZ": "does", "VBP": "do", "VBD": "did"}[tag]
    return (helper, *clause.subject, *clause.verbs[:-1], forms.get(tag, clause.verbs[-1]))


def _question(clause: Clause, *parts: Sequence[str]) -> str:
    text = as_text(*parts, clause.condition)
    return f"{text[0].upper()}{text[1:]}?"


def _later(clause: Clause, at: int, is_named: bool) -> tuple[Words, Words]:
    """Of the phrases after one, those without which a question would ask too much; and all."""
    kept: Words = ()
    everything: Words = ()
    is_action = False  # from "to" and a verb on
    for lead, core in clause.phrases[at + 1 :]:
        if core[:1] != ("because",):
            everything += lead + core
            is_action |= lead[:1] == ("to",) and "VB" in verb_forms((*lead, *core, "")[1])
            narrows = is_action or not core or (_NARROWING & {*lead} and not NUMBER.match(core[0]))
            narrows = narrows or (tells_time(core) and tells_time(clause.phrases[at][1]))
            narrows = narrows or clause.is_negated or any(map(_RECURRING.fullmatch, core))
            kept += lead + core if narrows or (names_in(core) and not is_named) else ()
    return kept, everything


def _subject_gap(clause: Clause) -> Gap | None:
    """Only where one answer is likely: "Who founded Orm?", but not "Who speaks French?"."""
    subject, verbs, (lead, core) = clause.subject, clause.verbs, clause.phrases[0]
    name = subject[subject[0] == "the" :]
    is_labelled = subject[0] == "the" and len(name) > 1 and verbs[0] not in BE  # "the river Tes"
    noun = name[0] if is_labelled and "NOUN" in word_kinds(name[0]) else ""
    name, forms = name[bool(noun) :], verb_forms(verbs[-1])
    is_single = core[:1] == ("the",) if verbs[-1] in BE else "VBD" in forms and not lead
    is_single = is_single or bool(noun) or (not lead and bool(_OF_ONE & {*forms.values()}))
    kept, everything = _later(clause, 0, bool(names_in(core)))
    others = names_in((*core, *kept))
    if not (is_single and others and all(looks_like_name(x) or x in ("&", "and") for x in name)):
        return None
    is_thing = subject[0] in PLACES or (verbs[-1] in BE and not any(map(PERSON.fullmatch, core)))
    word = f"which {noun}" if noun else "what" if is_thing and not names_person(name) else "who"
    said = (*verbs, *lead, *core)

    def wordings(later: Words) -> Words:
        other = (
            (core, later, verbs, [word]) if verbs[-1] in BE else ([word, "is it that"], said, later)
        )
        return _question(clause, [word], said, later), _question(clause, *other)

    whole = wordings(everything)
    return Gap(as_text(name).strip(QUOTES), others[-1], (*wordings(kept), whole[0]), whole)


def _phrase_gap(clause: Clause, at: int) -> Gap:
    subject, verbs, (lead, core) = clause.subject, clause.verbs, clause.phrases[at]
    before = tuple(word for phrase in clause.phrases[:at] for part in phrase for word in part)
    kept, everything = _later(clause, at, bool(names_in((*subject, *before))))
    choices, answer = _asking(clause, lead, core)
    turned, (word, stays) = _inverted(clause), choices[0]
    in_place = "whom" if word == "who" and stays else word

    def wordings(later: Words) -> list[str]:
        fronted = [_question(clause, [wh], turned, before, own, later) for wh, own in choices[:2]]
        return [*fronted, _question(clause, subject, verbs, before, stays, [in_place], later)]

    forms = wordings(kept)
    if lead == ("by",) and word == "who" and verbs[0] in BE and not (clause.is_negated or at):
        tenses = getAllInflections(verb_forms(verbs[-1]).get("VBN", ""), "VERB")
        active = tenses.get("VBD" if verbs[0] in ("was", "were") else "VBZ", ())[:1]
        forms[:0] = [_question(clause, [word], verbs[1:-1], [x], subject, kept) for x in active]
    # "When did Pia found Orm?" is about Orm.
    direct = names_in(clause.phrases[0][1]) if at and not clause.phrases[0][0] else []
    names = direct or names_in(subject) or names_in(before) or names_in(kept)
    is_plain = subject[0] not in ("I", "we", "you", "there")
    names = names or names_in(clause.condition)
    common = re.sub(r"^(?:the|our) ", "", as_text(subject)) if is_plain else None
    topic = names[0] if names else common
    return Gap(as_text(answer).strip(QUOTES), topic, tuple(forms), tuple(wordings(everything)))


def _gaps(clause: Clause) -> Iterator[tuple[int, Gap]]:
    """Each with its rank. Past the first phrase, only names, numbers, times and reasons count."""
    named = _subject_gap(clause) if clause.phrases and not clause.is_negated else None
    if named:
        yield 0, named
    first = True
    for at, (_, core) in enumerate(clause.phrases):
        if set(core) <= CLOSED or (named and not at and clause.verbs[-1] in BE):
            continue
        gap = _phrase_gap(clause, at)
        is_exact = names_in(core) or NUMBER.match(gap.answer) or tells_time(core)
        if is_exact or core[0] == "because" or (first and core[0] not in ("his", "her", "its")):
            yield 3 if named and not at else 1 if first else 2, gap
            first = False
