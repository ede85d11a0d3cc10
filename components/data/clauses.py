"""Cuts an English sentence into clauses, and each into its subject, verbs and phrases."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, filterfalse, takewhile

from retentia.components.data.english import (
    ARTICLES,
    BOUND,
    CLOSED,
    CONDITIONS,
    DETERMINERS,
    HEDGES,
    JOINS,
    NUMBER,
    PERSON,
    PREPOSITIONS,
    PRONOUNS,
    RELATIVES,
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

_OWNERS = {"his": "he", "her": "she", "its": "it", "their": "they"}
_NEGATIONS = word_set("no not never cannot nobody none nothing neither rarely seldom hardly")
# Verbs that report a clause, whose object is no person, and whose subject is one
_OF_SPEECH = word_set(
    "say claim believe think deny doubt hope fear suspect guess suppose assume allege insist argue "
    "pretend imagine expect wish report suggest tell ask wonder"
)
_OF_THINGS = word_set(
    "be found own run make build write publish design invent play speak drink eat study win drive"
)
_OF_PEOPLE = word_set("live bear work study marry speak die teach like love prefer grow move")
_TOKEN = re.compile(
    r"""["“][^"“”]+["”]|`[^`]+`|(?:(?:Mrs?|Ms|Dr|Prof|St|Mt|Inc|Ltd|[A-Z]|[ap]\.m)\.(?=[ ,]|$))"""
    r"|(?:[A-Z]\.){2,}|(?<=[a-z] )\d\d?, \d{4}\b"
    rf"|(?:(?:(?!over|under)|(?<=\b(?:has|had|are|was) )|(?<=\b(?:have|were) )|(?<= is )){BOUND}"
    r"(?=[$€£¥]?\d))?\S*[^\s,;:.!]|[,;:]"
)
# A last remark that takes the sentence back, as in ", which is false" and "(or so Tomas claims)"
_RETRACTED = re.compile(
    r"[,;(—–] ?(?:(?:but |though )?(?:which|that|this|it)(?: \w+){0,3}"
    r"(?: is| was|['’]s| be| proved)"
    r"(?: \w+){0,2} (?:false|untrue|wrong|a myth|a lie|a rumou?r|not true|not so)"
    r"|or so\b[^,;]+|allegedly|supposedly|reportedly)\W*$"
)
_REWRITES = (
    (r"(\d|[ap]m|[A-Z][a-z]+day) [—–-] (?=[$€£¥]?\d|[A-Z][a-z]+day)", r"\1-"),  # a range
    (r" [—–-] |—", "; "),
    (r" \(((?:if|unless|except|only) [^()]*)\)", r" \1"),
    (r" \((?!\+?\d+\) ?\d)[^()]*\)", ""),  # but not an area code
    (r" not (in|on|at|to|from|by|for|with) [^,;]+?,? but (?=\1 )", " "),
    (" = ", ": "),
)


@dataclass(frozen=True)
class Clause:
    subject: Words
    verbs: Words  # with the adverbs among them
    phrases: tuple[tuple[Words, Words], ...]  # each with the words that lead to it, such as "up to"
    condition: Words

    @property
    def lemma(self) -> str:
        return next(iter(verb_forms("".join(self.verbs[-1:])).values()), "be")

    @property
    def is_negated(self) -> bool:
        """Then it says less with each further phrase, so none may be left out."""
        first = [word for _, core in self.phrases[:1] for word in core[:1]]
        said = (*self.subject, *self.verbs, *first)
        return any(x.lower() in _NEGATIONS or x.endswith(("n't", "n’t")) for x in said)


def has_unclear_pronoun(sentences: Sequence[str]) -> bool:
    """Whether a clause gives no question, as it is not plain whom it is about."""
    return any(map(is_unclear, read_clauses(sentences)))


def read_clauses(sentences: Sequence[str]) -> list[Clause]:
    clauses: list[Clause] = []
    for sentence in filterfalse(_RETRACTED.search, sentences):
        for pattern, plain in _REWRITES:
            sentence = re.sub(pattern, plain, sentence)
        tokens = _uncapitalised(tuple(_TOKEN.findall(sentence)))
        clauses += _clauses(tokens, tuple(clauses))
        read = " ".join(as_text(x.subject, x.condition, *chain(*x.phrases)) for x in clauses)
        # A pronoun may also mean a name in a part that was not understood.
        clauses += [Clause((name,), (), (), ()) for name in names_in(tokens) if name not in read]
    return clauses


def is_unclear(clause: Clause) -> bool:
    first = clause.subject[0].lower()
    return first in _OWNERS or (len(clause.subject) == 1 and first in PRONOUNS - {"you"})


def _meant(pronoun: str, earlier: Sequence[Clause]) -> Words:
    """The subject of all earlier clauses, if the pronoun fits it and nothing else in them."""
    if len({x.subject for x in earlier}) != 1 or is_unclear(earlier[0]):
        return ()
    subject, is_human = earlier[0].subject, pronoun in ("he", "she")
    is_role = any(map(PERSON.fullmatch, subject))
    if is_human:
        fits = is_role or all(map(looks_like_name, subject))
        fits &= "and" not in subject and not any(re.search("['’]s$", x) for x in subject)
    elif pronoun == "it":
        fits = not (is_role or names_person(subject) or any(x.lemma in _OF_PEOPLE for x in earlier))
    else:
        fits = pronoun == "they" and ("and" in subject or is_plural(subject[-1]))

    def competes(lemma: str, lead: Words, core: Words) -> bool:
        if not core or tells_time(core):
            return False
        if is_human:
            is_thing = lead[-1] in ("in", "at", "on") if lead else lemma in _OF_THINGS
            is_one = names_in(core) or core[0] in DETERMINERS
            return bool(is_one) and not is_thing
        if pronoun == "it":
            return not (lead or lemma == "be" or NUMBER.fullmatch(core[0]))
        return ("and" in core or is_plural(core[-1])) and bool(lead or lemma != "be")

    is_contested = any(competes(x.lemma, *phrase) for x in earlier for phrase in x.phrases)
    return subject if fits and not is_contested else ()


def _is_adverb(word: str) -> bool:
    is_one = word in HEDGES or word in ("not", "never", "first", "last", "always", "only", "later")
    return is_one or (word not in CLOSED and set(word_kinds(word)) == {"ADV"})


def _uncapitalised(tokens: Words) -> Words:
    """The first word in lower case, unless it is a name."""
    first, second = (*tokens, "", "")[:2]
    word = first.lower()
    is_common = word_kinds(word) and (is_plural(word) or word.endswith("ing") or _verb(tokens) != 1)
    if first.istitle() and (word in CLOSED or (is_common and (second.islower() or second == ","))):
        return (word, *tokens[1:])
    return tokens


def _verb(tokens: Words) -> int | None:
    """Where the first finite verb stands. One that might be a noun yields to an auxiliary."""
    found: list[int] = []
    for at, word in enumerate(tokens[1:], 1):
        before, after = tokens[at - 1], (*tokens, "")[at + 1]
        if word in RELATIVES | JOINS | CONDITIONS | {","} and found:
            break
        if word == "am" and NUMBER.match(before):  # an hour
            continue
        if is_auxiliary(word) or word == ":":
            return at
        if before in DETERMINERS - PRONOUNS | PREPOSITIONS or re.search(r"['’]s?$", before):
            continue
        many = any(is_plural(x) or x in ("and", "I", "we", "you", "they") for x in tokens[:at])
        forms, is_noun = verb_forms(word), "NOUN" in word_kinds(word)
        if ("VBD" in forms or "VBZ" in forms or (many and "VBP" in forms)) and after:
            is_sure = not is_noun and after not in PREPOSITIONS  # unlike "a book written by"
            if is_sure or (after in DETERMINERS and not found):
                return at
            found.append(at)

    def yields(at: int) -> bool:
        """To the next word, as in "the sales team meets" and "customer returns go to"."""
        is_compound = "NOUN" in word_kinds(tokens[at - 1].lower()) and tokens[at + 2] in CLOSED
        return "VBP" in verb_forms(tokens[at]) or (
            is_compound and tokens[0].lower() not in DETERMINERS
        )

    return next((at for at in found if at + 1 not in found or not yields(at)), None)


def _clauses(
    tokens: Words, earlier: tuple[Clause, ...], condition: Words = (), setting: Words = ()
) -> Iterator[Clause]:
    """A `condition`, and a `setting` such as "on Sundays", stood before these and hold for all."""
    if not tokens:
        return
    if ";" in tokens:
        cut = tokens.index(";")
        yield from (first := [*_clauses(tokens[:cut], earlier)])
        yield from _clauses(tokens[cut + 1 :], (*earlier, *first))
        return
    commas = [at for at, word in enumerate(tokens) if word == ","]
    opening, rest = (tokens[: commas[0]], tokens[commas[0] + 1 :]) if commas else ((), ())
    is_remark = len(opening) == 1 and "ADV" in word_kinds(opening[0])
    if is_remark or (opening and opening[0] in PREPOSITIONS | CONDITIONS | JOINS):
        if opening[0] in ("in", "on", "at") or tells_time(opening[1:]):  # as if it stood last
            yield from _clauses(rest, earlier, condition, (*setting, *opening))
        else:
            is_narrowing = opening[0] in CONDITIONS | PREPOSITIONS
            yield from _clauses(rest, earlier, condition + opening * is_narrowing, setting)
        return
    aside = tokens[commas[0] + 1 : commas[1]] if len(commas) > 1 else ()
    if opening and aside and _verb(opening) is None:
        is_name = opening[0] in DETERMINERS and all(
            map(looks_like_name, aside)
        )  # "our CEO, Pia Lund,"
        if is_name or aside[0] in RELATIVES | DETERMINERS:
            main = (*(aside if is_name else opening), *tokens[commas[1] + 1 :])
            yield from _clauses(main, earlier, condition, setting)
            if aside[0] in ("who", "which"):
                yield from _clauses((*opening, *aside[1:]), earlier)
            elif aside[0] not in RELATIVES:
                yield from _clauses((*opening, "is", *aside), earlier)
            return
    if "VB" in verb_forms(tokens[0]) and DETERMINERS.intersection(tokens[1:2]):  # "hold the button"
        tokens = ("you", *tokens)
    if (start := _verb(tokens)) is None:
        return
    while start > 1 and _is_adverb(tokens[start - 1]):
        start -= 1
    subject = tokens[:start]
    if len(subject) == 1 and subject[0].lower() in PRONOUNS:
        subject = _meant(subject[0].lower(), earlier) or subject
    elif subject[0] in _OWNERS and (owner := _meant(_OWNERS[subject[0]], earlier)):
        subject = (*owner[:-1], f"{owner[-1]}'s", *subject[1:])
    verbs, whole = _verbs(tokens[start:])
    rest, further = _cut(whole, subject)
    after = whole[len(rest) :]
    at = next((i for i, word in enumerate(rest) if i and word in CONDITIONS), len(rest))
    phrases = (*_phrases(rest[:at]), *_phrases(setting))
    clause = Clause(subject, verbs, phrases, (*rest[at:], *condition))
    if reports_speech(clause, whole):  # what is only said or believed is one answer, and no fact
        said = as_text([*takewhile(lambda word: word not in JOINS - {"and"}, whole)]).rstrip(",")
        phrases = (((), tuple(said.split())), *_phrases(setting))
        clause, further = Clause(subject, verbs, phrases, condition), ()
    elif clause.is_negated and RELATIVES.intersection(after[:1]):  # "hires no one who smokes"
        clause = Clause(subject, verbs, (((), whole), *_phrases(setting)), condition)
    if not {*subject} <= HEDGES and not RELATIVES.intersection(subject[1:]):
        yield clause
    is_joined = after[:1] == ("and",)
    yield from _clauses(further, (*earlier, clause), condition * is_joined, setting * is_joined)


def reports_speech(clause: Clause, rest: Words) -> bool:
    is_told = clause.lemma in _OF_SPEECH and (_verb(rest) is not None or "that" in rest)
    return is_told or rest[:1] in (("that",), ("whether",))


def _verbs(tokens: Words) -> tuple[Words, Words]:
    """The verbs at the start, and the rest."""
    verbs: list[str] = []
    end = 0
    for at, word in enumerate(tokens):
        if _is_adverb(word):
            continue
        last, after = "".join(verbs[-1:]), (*tokens, "")[at + 1]
        takes = ("VBN", "VBG") if re.match("(am|is|are|w(as|ere)|be|ha)", last) else ("VB",)
        if verbs and not (is_auxiliary(last) and after and verb_forms(word).keys() & {*takes}):
            break
        verbs.append(word)
        end = at + 1
    end += tokens[end : end + 1] == ("not",)
    kept = ("is" if word == ":" else word for word in tokens[:end] if word not in HEDGES)
    return tuple(kept), tokens[end:]


def _cut(rest: Words, subject: Words) -> tuple[Words, Words]:
    """What follows the verbs as far as their clause goes, and the clause after it."""
    for at, word in enumerate(rest):
        later = rest[at + 1 :]
        if word in JOINS and later:
            forms = verb_forms(next((x for x in later if not _is_adverb(x)), ""))
            is_verb = "VBD" in forms or ("VBZ" in forms and "NOUN" not in word_kinds(later[0]))
            is_verb |= is_auxiliary(later[0]) or (len(later) > 1 and "VBZ" in forms)
            if word == "because":
                return rest, ()
            if is_verb or word != "and" or _verb(later):
                return rest[:at], (*subject, *later) if is_verb else later
        is_list = {"and", "or"} & {*later[1:]} and later[0] not in DETERMINERS | RELATIVES
        is_bare = at and (CLOSED - {","}).isdisjoint(later)  # "red, green, blue" and "Paris, Texas"
        after = "".join(later[:1])
        is_remark = _is_adverb(after) or {"VBG", "VBN"} & {*verb_forms(after)}
        is_list = is_list or bool(is_bare and not is_remark)
        goes_on = later and (is_list or later[0] in JOINS | CONDITIONS or later[0][0].isdigit())
        if (word == "," and not goes_on) or (word in RELATIVES and at):
            return rest[:at], ()
    return rest, ()


def _phrases(rest: Words) -> Iterator[tuple[Words, Words]]:
    lead: list[str] = []
    core: list[str] = []
    rest = tuple(word for word in rest if word not in HEDGES)
    for at, word in enumerate(rest):
        after = (*rest, "")[at + 1]
        if word == "because":
            yield from [(tuple(lead), tuple(core))] if core else ()
            yield (), rest[at:]
            return
        is_lead = word in PREPOSITIONS and not (core and word in ("of", "between"))
        if word == "for" and core and not lead:  # "a prize for poetry" is one phrase
            is_lead = not (word_kinds(core[-1]) and word_kinds(after)) or bool(
                NUMBER.fullmatch(after)
            )
        if word == "in" and lead[-1:] in (["at"], ["to"]) and ARTICLES.intersection(core[:1]):
            is_lead = not names_in((after,))  # and so is "the bakery in Orm"
        is_lead &= not (word in ROUGHLY and NUMBER.fullmatch(after) and not core)
        is_lead &= not (word == "to" and core and NUMBER.match(core[-1]) and after[:1].isdigit())
        if not core and word not in DETERMINERS and after:  # "allergic to", "to buy a", "daily at"
            is_lead |= (
                lead[-1:] == ["to"] and "VB" in verb_forms(word) and after not in PREPOSITIONS
            )
            is_lead |= word in ("place", "part") and not lead and after in PREPOSITIONS
            is_lead |= after in PREPOSITIONS and bool(word_kinds(word).keys() & {"ADJ", "ADV"})
        is_date = word in ("last", "next", "every", "each", "this") and tells_time((word, after))
        is_date &= core[-1:] not in (["of"], ["the"])
        if core and (is_lead or is_date):
            yield tuple(lead), tuple(core)
            lead, core = [], []
        (lead if is_lead and not is_date else core).append(word)
    if lead or core:
        yield tuple(lead), tuple(core[:-1] if core[-1:] == [","] else core)
