"""English grammar, as far as it takes to turn a sentence into questions for its parts.

A sentence is cut into clauses, and a clause into its subject, its verbs and the phrases after them.
A question puts a question word in the place of one of these, so it says nothing that the sentence
does not. A dictionary tells which words can be verbs.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, filterfalse, takewhile

from lemminflect import getAllInflections, getAllLemmas

Words = tuple[str, ...]


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_BE = _set("am is are was were be been")
_AUXILIARIES = _BE | _set("has have had do does did can cannot could will would must should may")
_AUXILIARIES |= _set("might shall")
_ARTICLES = _set("a an the")
_DETERMINERS = _ARTICLES | _set("my our your his her its their this these those all each every no")
_PREPOSITIONS = _set(
    "about above according across after against along among around as at before behind below "
    "beside between by despite down due during for from in including inside into near next of off "
    "on onto out outside over per since than through throughout to towards under until up via "
    "with within without"
)
_PRONOUNS = _set("he she it they this that these those him her them me us you")
_OWNERS = {"his": "he", "her": "she", "its": "it", "their": "they"}
_NEGATIONS = _set("no not never cannot nobody none nothing neither rarely seldom hardly")
_RELATIVES = _set("who which that whose where")
_CONDITIONS = _set("if unless when whenever once except only provided")
_JOINS = _set("and but while whereas so although though because")
_NARROWING = _set("for with without than per")
_HEDGES = _set("now also actually currently still mostly mainly really just even then thus")
_ROUGHLY = _set("about around roughly nearly almost approximately exactly some")
_CLOSED = _AUXILIARIES | _DETERMINERS | _PREPOSITIONS | _PRONOUNS | _RELATIVES | _CONDITIONS
_CLOSED |= _JOINS | _HEDGES | _set("or not never there we ,")
# Verbs, by what follows them: a place, something that has one doer, and an amount
_OF_PLACE = _set(
    "be live bear base locate situate headquarter die work study teach hold find grow lie sit "
    "stand settle meet open make build found bury keep store take stay park move go travel ship "
    "dock nest sink complete finish construct erect install end"
)
_OF_ONE = _set(
    "own run lead head manage chair coach captain make publish operate maintain direct edit host "
    "conduct govern"
)
_OF_MUCH = _set("cost weigh charge pay earn spend owe raise")
# Verbs that report a clause, whose object is no person, and whose subject is one
_OF_SPEECH = _set(
    "say claim believe think deny doubt hope fear suspect guess suppose assume allege insist argue "
    "pretend imagine expect wish report suggest tell ask wonder"
)
_OF_THINGS = _set(
    "be found own run make build write publish design invent play speak drink eat study win drive"
)
_OF_PEOPLE = _set("live bear work study marry speak die teach like love prefer grow move")
_PLACES = _set("Mount Mt. Lake Port Cape Fort River New North South East West Upper Lower Project")
_PERSON = re.compile(
    r"C[A-Z]O|[a-z]{2,}(?:ist|ian|man|[ht]or)|(?:found|own|manag|lead|teach|keep|design|engine"
    r"|partn|fath|moth|broth|sist|daught|writ|winn|offic|lawy|treasur)er|mayor|wife|husband|married"
    r"|son|president|accountant|boss|head|chief|chef|chair|captain|coach|king|queen|friend|contact"
    r"|lead|team"
)
_TIME = re.compile(
    r"\b(?:(?:Jan|Febr)uary|March|April|May|June|July|August|(?:Septem|Octo|Novem|Decem)ber"
    r"|(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)days?|noon|midnight|dawn|dusk|yesterday|today|tomorrow"
    r"|\d+(?:[:.]\d\d)? ?(?:[ap]\.?m|o'clock|BCE?|AD)|\d\d?:\d\d|\d+[-/]\d+[-/]\d+|century|ago"
    r"|(?:last|next|this|every|each) (?:year|month|week|day|morning|evening|night))\b"
    r"|^(?:the |last |next |early |late )*(?:(?:1\d|20)\d\ds?|spring|summer|autumn|winter)$"
)
_RECURRING = re.compile(r"[A-Z][a-z]+days|weekdays|weekends|holidays|summer|winter|night")
_BOUND = r"(?:at (?:least|most)|up to|(?:no )?(?:more|less|fewer) than|over|under) "
_NUMBER = re.compile(
    rf"(?:{_BOUND})?[$€£¥]?[-−]?\d[\d.,]*(?:[kmM%]|bn|°[CF]?)?"
    r"|(?i:one|two|three|four|five|six|seven|eight|nine|ten"
    r"|eleven|twelve|(?:thir|four|fif|six|seven|eigh|nine)t(?:een|y)(?:-\w+)?|(?:twen|for)ty(?:-\w+)?"
    r"|hundred|thousand|[mb]illion)"
)
_DURATION = re.compile(r"(?:second|minute|hour|day|week|month|year)s?")
_MEASURES = _set("old tall high long wide deep thick")
_QUOTES = '"“”`'
_TOKEN = re.compile(
    r"""["“][^"“”]+["”]|`[^`]+`|(?:(?:Mrs?|Ms|Dr|Prof|St|Mt|Inc|Ltd|[A-Z]|[ap]\.m)\.(?=[ ,]|$))"""
    r"|(?:[A-Z]\.){2,}|(?<=[a-z] )\d\d?, \d{4}\b"
    rf"|(?:(?:(?!over|under)|(?<=\b(?:has|had|are|was) )|(?<=\b(?:have|were) )|(?<= is )){_BOUND}"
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
class Gap:
    """A part of a sentence, with questions for it."""

    answer: str
    subject: str | None  # what the questions are about, as they spell it
    questions: Words  # the plainest first, which leaves out later phrases that do not narrow it
    whole: Words  # those that leave out nothing of the clause


@dataclass(frozen=True)
class _Clause:
    subject: Words
    verbs: Words  # with the adverbs among them
    phrases: tuple[tuple[Words, Words], ...]  # each with the words that lead to it, such as "up to"
    condition: Words

    @property
    def lemma(self) -> str:
        return next(iter(_forms("".join(self.verbs[-1:])).values()), "be")

    @property
    def is_negated(self) -> bool:
        """Then it says less with each further phrase, so none may be left out."""
        first = [word for _, core in self.phrases[:1] for word in core[:1]]
        said = (*self.subject, *self.verbs, *first)
        return any(x.lower() in _NEGATIONS or x.endswith(("n't", "n’t")) for x in said)


def find_gaps(sentences: Sequence[str]) -> list[Gap]:
    """Those that people would sooner ask for come first."""
    ranked = [pair for x in _read(sentences) if not _is_unclear(x) for pair in _gaps(x)]
    gaps = [gap for _, gap in sorted(ranked, key=lambda pair: pair[0])]
    return [gap for gap in gaps if gap.subject] or gaps


def has_unclear_pronoun(sentences: Sequence[str]) -> bool:
    """Whether a clause gives no question, as it is not plain whom it is about."""
    return any(map(_is_unclear, _read(sentences)))


def _read(sentences: Sequence[str]) -> list[_Clause]:
    clauses: list[_Clause] = []
    for sentence in filterfalse(_RETRACTED.search, sentences):
        for pattern, plain in _REWRITES:
            sentence = re.sub(pattern, plain, sentence)
        tokens = _uncapitalised(tuple(_TOKEN.findall(sentence)))
        clauses += _clauses(tokens, tuple(clauses))
        read = " ".join(_text(x.subject, x.condition, *chain(*x.phrases)) for x in clauses)
        # A pronoun may also mean a name in a part that was not understood.
        clauses += [_Clause((name,), (), (), ()) for name in _names(tokens) if name not in read]
    return clauses


def _is_unclear(clause: _Clause) -> bool:
    first = clause.subject[0].lower()
    return first in _OWNERS or (len(clause.subject) == 1 and first in _PRONOUNS - {"you"})


def _meant(pronoun: str, earlier: Sequence[_Clause]) -> Words:
    """The subject of all earlier clauses, if the pronoun fits it and nothing else in them."""
    if len({x.subject for x in earlier}) != 1 or _is_unclear(earlier[0]):
        return ()
    subject, is_human = earlier[0].subject, pronoun in ("he", "she")
    is_role = any(map(_PERSON.fullmatch, subject))
    if is_human:
        fits = is_role or all(map(_is_name, subject))
        fits &= "and" not in subject and not any(re.search("['’]s$", x) for x in subject)
    elif pronoun == "it":
        fits = not (is_role or _is_person(subject) or any(x.lemma in _OF_PEOPLE for x in earlier))
    else:
        fits = pronoun == "they" and ("and" in subject or _is_plural(subject[-1]))

    def competes(lemma: str, lead: Words, core: Words) -> bool:
        if not core or _is_time(core):
            return False
        if is_human:
            is_thing = lead[-1] in ("in", "at", "on") if lead else lemma in _OF_THINGS
            is_one = _names(core) or core[0] in _DETERMINERS
            return bool(is_one) and not is_thing
        if pronoun == "it":
            return not (lead or lemma == "be" or _NUMBER.fullmatch(core[0]))
        return ("and" in core or _is_plural(core[-1])) and bool(lead or lemma != "be")

    is_contested = any(competes(x.lemma, *phrase) for x in earlier for phrase in x.phrases)
    return subject if fits and not is_contested else ()


@cache
def _kinds(word: str) -> dict[str, Words]:
    """The parts of speech that a word in lower case can be, with its lemmas."""
    return dict(getAllLemmas(word)) if word.islower() else {}


@cache
def _forms(word: str) -> dict[str, str]:
    """The forms of a verb that the word can be, as Penn tags, with the lemma of each."""
    forms: dict[str, str] = {}
    for lemma in reversed(() if word in _CLOSED - _AUXILIARIES else _kinds(word).get("VERB", ())):
        own = getAllInflections(lemma, "VERB")
        own.setdefault("VBN", own.get("VBD", ()))
        forms |= {tag: lemma for tag, spellings in own.items() if word in spellings}
    return forms


def _is_auxiliary(word: str) -> bool:
    return word in _AUXILIARIES or bool(re.fullmatch(r"[a-z]+n['’]t", word))


def _is_adverb(word: str) -> bool:
    is_one = word in _HEDGES or word in ("not", "never", "first", "last", "always", "only", "later")
    return is_one or (word not in _CLOSED and set(_kinds(word)) == {"ADV"})


def _is_name(word: str) -> bool:
    return word != "I" and (word[0] in _QUOTES or any(map(str.isupper, word)))


def _is_plural(word: str) -> bool:
    return word.endswith("s") or word in ("people", "children", "men", "women", "staff", "police")


def _uncapitalised(tokens: Words) -> Words:
    """The first word in lower case, unless it is a name."""
    first, second = (*tokens, "", "")[:2]
    word = first.lower()
    is_common = _kinds(word) and (_is_plural(word) or word.endswith("ing") or _verb(tokens) != 1)
    if first.istitle() and (word in _CLOSED or (is_common and (second.islower() or second == ","))):
        return (word, *tokens[1:])
    return tokens


def _verb(tokens: Words) -> int | None:
    """Where the first finite verb stands. One that might be a noun yields to an auxiliary."""
    found: list[int] = []
    for at, word in enumerate(tokens[1:], 1):
        before, after = tokens[at - 1], (*tokens, "")[at + 1]
        if word in _RELATIVES | _JOINS | _CONDITIONS | {","} and found:
            break
        if word == "am" and _NUMBER.match(before):  # an hour
            continue
        if _is_auxiliary(word) or word == ":":
            return at
        if before in _DETERMINERS - _PRONOUNS | _PREPOSITIONS or re.search(r"['’]s?$", before):
            continue
        many = any(_is_plural(x) or x in ("and", "I", "we", "you", "they") for x in tokens[:at])
        forms, is_noun = _forms(word), "NOUN" in _kinds(word)
        if ("VBD" in forms or "VBZ" in forms or (many and "VBP" in forms)) and after:
            is_sure = not is_noun and after not in _PREPOSITIONS  # unlike "a book written by"
            if is_sure or (after in _DETERMINERS and not found):
                return at
            found.append(at)

    def yields(at: int) -> bool:
        """To the next word, as in "the sales team meets" and "customer returns go to"."""
        is_compound = "NOUN" in _kinds(tokens[at - 1].lower()) and tokens[at + 2] in _CLOSED
        return "VBP" in _forms(tokens[at]) or (
            is_compound and tokens[0].lower() not in _DETERMINERS
        )

    return next((at for at in found if at + 1 not in found or not yields(at)), None)


def _clauses(
    tokens: Words, earlier: tuple[_Clause, ...], condition: Words = (), setting: Words = ()
) -> Iterator[_Clause]:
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
    is_remark = len(opening) == 1 and "ADV" in _kinds(opening[0])
    if is_remark or (opening and opening[0] in _PREPOSITIONS | _CONDITIONS | _JOINS):
        if opening[0] in ("in", "on", "at") or _is_time(opening[1:]):  # as if it stood last
            yield from _clauses(rest, earlier, condition, (*setting, *opening))
        else:
            is_narrowing = opening[0] in _CONDITIONS | _PREPOSITIONS
            yield from _clauses(rest, earlier, condition + opening * is_narrowing, setting)
        return
    aside = tokens[commas[0] + 1 : commas[1]] if len(commas) > 1 else ()
    if opening and aside and _verb(opening) is None:
        is_name = opening[0] in _DETERMINERS and all(map(_is_name, aside))  # "our CEO, Pia Lund,"
        if is_name or aside[0] in _RELATIVES | _DETERMINERS:
            main = (*(aside if is_name else opening), *tokens[commas[1] + 1 :])
            yield from _clauses(main, earlier, condition, setting)
            if aside[0] in ("who", "which"):
                yield from _clauses((*opening, *aside[1:]), earlier)
            elif aside[0] not in _RELATIVES:
                yield from _clauses((*opening, "is", *aside), earlier)
            return
    if "VB" in _forms(tokens[0]) and _DETERMINERS.intersection(tokens[1:2]):  # "hold the button"
        tokens = ("you", *tokens)
    if (start := _verb(tokens)) is None:
        return
    while start > 1 and _is_adverb(tokens[start - 1]):
        start -= 1
    subject = tokens[:start]
    if len(subject) == 1 and subject[0].lower() in _PRONOUNS:
        subject = _meant(subject[0].lower(), earlier) or subject
    elif subject[0] in _OWNERS and (owner := _meant(_OWNERS[subject[0]], earlier)):
        subject = (*owner[:-1], f"{owner[-1]}'s", *subject[1:])
    verbs, whole = _verbs(tokens[start:])
    rest, further = _cut(whole, subject)
    after = whole[len(rest) :]
    at = next((i for i, word in enumerate(rest) if i and word in _CONDITIONS), len(rest))
    phrases = (*_phrases(rest[:at]), *_phrases(setting))
    clause = _Clause(subject, verbs, phrases, (*rest[at:], *condition))
    if _reports(clause, whole):  # what is only said or believed is one answer, and no fact
        said = _text([*takewhile(lambda word: word not in _JOINS - {"and"}, whole)]).rstrip(",")
        phrases = (((), tuple(said.split())), *_phrases(setting))
        clause, further = _Clause(subject, verbs, phrases, condition), ()
    elif clause.is_negated and _RELATIVES.intersection(after[:1]):  # "hires no one who smokes"
        clause = _Clause(subject, verbs, (((), whole), *_phrases(setting)), condition)
    if not {*subject} <= _HEDGES and not _RELATIVES.intersection(subject[1:]):
        yield clause
    is_joined = after[:1] == ("and",)
    yield from _clauses(further, (*earlier, clause), condition * is_joined, setting * is_joined)


def _reports(clause: _Clause, rest: Words) -> bool:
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
        if verbs and not (_is_auxiliary(last) and after and _forms(word).keys() & {*takes}):
            break
        verbs.append(word)
        end = at + 1
    end += tokens[end : end + 1] == ("not",)
    kept = ("is" if word == ":" else word for word in tokens[:end] if word not in _HEDGES)
    return tuple(kept), tokens[end:]


def _cut(rest: Words, subject: Words) -> tuple[Words, Words]:
    """What follows the verbs as far as their clause goes, and the clause after it."""
    for at, word in enumerate(rest):
        later = rest[at + 1 :]
        if word in _JOINS and later:
            forms = _forms(next((x for x in later if not _is_adverb(x)), ""))
            is_verb = "VBD" in forms or ("VBZ" in forms and "NOUN" not in _kinds(later[0]))
            is_verb |= _is_auxiliary(later[0]) or (len(later) > 1 and "VBZ" in forms)
            if word == "because":
                return rest, ()
            if is_verb or word != "and" or _verb(later):
                return rest[:at], (*subject, *later) if is_verb else later
        is_list = {"and", "or"} & {*later[1:]} and later[0] not in _DETERMINERS | _RELATIVES
        is_bare = at and (_CLOSED - {","}).isdisjoint(
            later
        )  # "red, green, blue" and "Paris, Texas"
        after = "".join(later[:1])
        is_remark = _is_adverb(after) or {"VBG", "VBN"} & {*_forms(after)}
        is_list = is_list or bool(is_bare and not is_remark)
        goes_on = later and (is_list or later[0] in _JOINS | _CONDITIONS or later[0][0].isdigit())
        if (word == "," and not goes_on) or (word in _RELATIVES and at):
            return rest[:at], ()
    return rest, ()


def _phrases(rest: Words) -> Iterator[tuple[Words, Words]]:
    lead: list[str] = []
    core: list[str] = []
    rest = tuple(word for word in rest if word not in _HEDGES)
    for at, word in enumerate(rest):
        after = (*rest, "")[at + 1]
        if word == "because":
            yield from [(tuple(lead), tuple(core))] if core else ()
            yield (), rest[at:]
            return
        is_lead = word in _PREPOSITIONS and not (core and word in ("of", "between"))
        if word == "for" and core and not lead:  # "a prize for poetry" is one phrase
            is_lead = not (_kinds(core[-1]) and _kinds(after)) or bool(_NUMBER.fullmatch(after))
        if word == "in" and lead[-1:] in (["at"], ["to"]) and _ARTICLES.intersection(core[:1]):
            is_lead = not _names((after,))  # and so is "the bakery in Orm"
        is_lead &= not (word in _ROUGHLY and _NUMBER.fullmatch(after) and not core)
        is_lead &= not (word == "to" and core and _NUMBER.match(core[-1]) and after[:1].isdigit())
        if not core and word not in _DETERMINERS and after:  # "allergic to", "to buy a", "daily at"
            is_lead |= lead[-1:] == ["to"] and "VB" in _forms(word) and after not in _PREPOSITIONS
            is_lead |= word in ("place", "part") and not lead and after in _PREPOSITIONS
            is_lead |= after in _PREPOSITIONS and bool(_kinds(word).keys() & {"ADJ", "ADV"})
        is_date = word in ("last", "next", "every", "each", "this") and _is_time((word, after))
        is_date &= core[-1:] not in (["of"], ["the"])
        if core and (is_lead or is_date):
            yield tuple(lead), tuple(core)
            lead, core = [], []
        (lead if is_lead and not is_date else core).append(word)
    if lead or core:
        yield tuple(lead), tuple(core[:-1] if core[-1:] == [","] else core)


def _is_time(core: Words) -> bool:
    return bool(_TIME.search(_text(core))) and all(
        _TIME.search(word) or word in ("AM", "PM") or not _is_name(word) for word in core
    )


def _text(*parts: Sequence[str]) -> str:
    return " ".join(word for part in parts for word in part).replace(" ,", ",")


def _names(words: Words) -> list[str]:
    """Runs of capitalised words, with their numbers and the small words within them."""

    def mark(word: str) -> str:
        if _is_name(word) and not _is_time((word,)) and not re.fullmatch("C[A-Z]O", word):
            return "N"
        return "d" if word[0].isdigit() else "j" if word in ("&", "of") else " "

    runs = re.finditer("N(?:[Nd]|jN)*", "".join(map(mark, words)))
    return [re.sub(r"['’]s?$", "", _text(words[slice(*x.span())])).strip(_QUOTES) for x in runs]


def _asking(clause: _Clause, lead: Words, core: Words) -> tuple[list[tuple[str, Words]], Words]:
    """Question words for a phrase, each with what stays of its lead; and the answer."""
    last, head, lemma = "".join(lead[-1:]), lead[:-1], clause.lemma
    if not lead and _reports(clause, core):
        return [("what", lead)], core
    if core[0] == "because":
        return [("why", lead), ("for what reason", lead)], core
    if _is_time(core) and (lead or lemma == "be" or not _NUMBER.fullmatch(core[0])):
        hour = re.search(r"\d ?[ap]\.?m|\d:\d|noon|midnight|clock", _text(core), re.IGNORECASE)
        year = re.fullmatch(r"\d{4}", _text(core))
        other = "at what time" if hour else "in what year" if year else "on which day"
        if last in ("since", "until", "by", "from", "before", "after"):
            return [(f"{last} when", head), (f"{last} {other.partition(' ')[2]}", head)], core
        return [("when", head), (other, head)], core
    amount = core[core[0] in _ROUGHLY and len(core) > 1 :]
    if size := len([*takewhile(_NUMBER.fullmatch, amount)]):
        unit, is_equated = amount[size:], lemma == "be" and clause.subject != ("there",)
        if {"and", "or"} & {*unit} or any(map(_NUMBER.fullmatch, unit)):  # "3 or 4 rooms"
            return [("how long" if _DURATION.fullmatch(unit[-1]) else "what", lead)], core
        many = (f"how many {_text(unit)}", lead)
        if unit and unit[-1] in _MEASURES:
            return [(f"how {unit[-1]}", lead), many], core[:-1]
        if lemma in _OF_MUCH or not amount[0][0].isalnum() or amount[0].endswith("%"):
            return [("how much", lead), ("what", lead)], core
        if unit and _DURATION.fullmatch(unit[-1]):
            return [("how long", head if last == "for" else lead), many], core
        noun = "".join([*takewhile("of".__ne__, unit)][-1:])
        if not is_equated and _kinds(noun) and _is_plural(noun):
            return [many, (f"what number of {_text(unit)}", lead)], core[: -len(unit)]
        return [("what", lead)], core
    bare = core[core[0] in _ARTICLES and len(core) > 1 :]
    # "the town of Orm", "the river Tes", "port 8443"
    is_labelled = len(bare) > 1 and "NOUN" in _kinds(bare[0]) and (lead or lemma != "be")
    label = bare[1 + (bare[1] == "of") :] if is_labelled else ()
    choices = []
    if lemma in _OF_MUCH and not lead and not _names(core):
        return [("how much", lead), ("what", lead)], core
    if (
        label
        and (lead or bare[1] != "of")
        and all(_is_name(word) or word[0].isdigit() for word in label)
    ):
        choices, bare = [(f"which {bare[0]}", lead), (f"what {bare[0]}", lead)], label
    if lemma in _OF_PLACE and (_names(bare) or core[0] == "the") and not _is_person(core):
        if last in ("in", "at") or (last == "on" and not choices):
            choices.insert(len(choices) // 2, ("where", head))
            choices.append((f"{last} which place", head))
        elif last in ("to", "from"):
            choices.append(("where", lead))
        elif last in ("off", "near", "beside", "behind", "outside", "under"):
            return [("where", head)], (last, *core)
    said = (*clause.subject, *clause.verbs)
    is_role = any(map(_PERSON.fullmatch, said[-3:] + said[:2])) or last == "by"
    is_who = _is_person(core) or (is_role and (_is_name(bare[0]) or bool(_PERSON.match(bare[-1]))))
    is_who &= last not in ("in", "at", "on", "through", "into")
    is_who |= said[-1] in _BE and not lead and _is_person(clause.subject) and bare != core
    is_who &= said[-1] not in ("called", "named")
    return choices or [("who" if is_who else "what", lead)], bare


def _is_person(words: Words) -> bool:
    """By its spelling alone: "Pia Lund", unlike "Orm Press" and "Mount Orm"."""
    if len(words) < 2 or words[0] in _PLACES or not all(word[0].isupper() for word in words):
        return False
    return words[0].endswith(".") or not _kinds(words[-1].lower())


def _inverted(clause: _Clause) -> Words:
    """ "Pia plays" as "does Pia play"."""
    first, *others = clause.verbs
    if _is_auxiliary(first) and (others or first not in ("has", "have", "had", "do", "does")):
        return (first, *clause.subject, *others)
    forms = _forms(clause.verbs[-1])
    # "cost" and "put" are present where they agree with their subject.
    many = _is_plural(clause.subject[-1]) or _is_plural(clause.subject[0]) or "VBD" not in forms
    tag = "VBZ" if "VBZ" in forms else "VBP" if many and "VBP" in forms else "VBD"
    tag = "VBD" if forms.get("VBD", forms.get(tag)) != forms.get(tag) else tag  # "found"
    helper = {"VBZ": "does", "VBP": "do", "VBD": "did"}[tag]
    return (helper, *clause.subject, *clause.verbs[:-1], forms.get(tag, clause.verbs[-1]))


def _question(clause: _Clause, *parts: Sequence[str]) -> str:
    text = _text(*parts, clause.condition)
    return f"{text[0].upper()}{text[1:]}?"


def _later(clause: _Clause, at: int, is_named: bool) -> tuple[Words, Words]:
    """Of the phrases after one, those without which a question would ask too much; and all."""
    kept: Words = ()
    everything: Words = ()
    is_action = False  # from "to" and a verb on
    for lead, core in clause.phrases[at + 1 :]:
        if core[:1] != ("because",):
            everything += lead + core
            is_action |= lead[:1] == ("to",) and "VB" in _forms((*lead, *core, "")[1])
            narrows = is_action or not core or (_NARROWING & {*lead} and not _NUMBER.match(core[0]))
            narrows = narrows or (_is_time(core) and _is_time(clause.phrases[at][1]))
            narrows = narrows or clause.is_negated or any(map(_RECURRING.fullmatch, core))
            kept += lead + core if narrows or (_names(core) and not is_named) else ()
    return kept, everything


def _subject_gap(clause: _Clause) -> Gap | None:
    """Only where one answer is likely: "Who founded Orm?", but not "Who speaks French?"."""
    subject, verbs, (lead, core) = clause.subject, clause.verbs, clause.phrases[0]
    name = subject[subject[0] == "the" :]
    is_labelled = subject[0] == "the" and len(name) > 1 and verbs[0] not in _BE  # "the river Tes"
    noun = name[0] if is_labelled and "NOUN" in _kinds(name[0]) else ""
    name, forms = name[bool(noun) :], _forms(verbs[-1])
    is_single = core[:1] == ("the",) if verbs[-1] in _BE else "VBD" in forms and not lead
    is_single = is_single or bool(noun) or (not lead and bool(_OF_ONE & {*forms.values()}))
    kept, everything = _later(clause, 0, bool(_names(core)))
    others = _names((*core, *kept))
    if not (is_single and others and all(_is_name(x) or x in ("&", "and") for x in name)):
        return None
    is_thing = subject[0] in _PLACES or (verbs[-1] in _BE and not any(map(_PERSON.fullmatch, core)))
    word = f"which {noun}" if noun else "what" if is_thing and not _is_person(name) else "who"
    said = (*verbs, *lead, *core)

    def wordings(later: Words) -> Words:
        other = (
            (core, later, verbs, [word])
            if verbs[-1] in _BE
            else ([word, "is it that"], said, later)
        )
        return _question(clause, [word], said, later), _question(clause, *other)

    whole = wordings(everything)
    return Gap(_text(name).strip(_QUOTES), others[-1], (*wordings(kept), whole[0]), whole)


def _phrase_gap(clause: _Clause, at: int) -> Gap:
    subject, verbs, (lead, core) = clause.subject, clause.verbs, clause.phrases[at]
    before = tuple(word for phrase in clause.phrases[:at] for part in phrase for word in part)
    kept, everything = _later(clause, at, bool(_names((*subject, *before))))
    choices, answer = _asking(clause, lead, core)
    turned, (word, stays) = _inverted(clause), choices[0]
    in_place = "whom" if word == "who" and stays else word

    def wordings(later: Words) -> list[str]:
        fronted = [_question(clause, [wh], turned, before, own, later) for wh, own in choices[:2]]
        return [*fronted, _question(clause, subject, verbs, before, stays, [in_place], later)]

    forms = wordings(kept)
    if lead == ("by",) and word == "who" and verbs[0] in _BE and not (clause.is_negated or at):
        tenses = getAllInflections(_forms(verbs[-1]).get("VBN", ""), "VERB")
        active = tenses.get("VBD" if verbs[0] in ("was", "were") else "VBZ", ())[:1]
        forms[:0] = [_question(clause, [word], verbs[1:-1], [x], subject, kept) for x in active]
    # "When did Pia found Orm?" is about Orm.
    direct = _names(clause.phrases[0][1]) if at and not clause.phrases[0][0] else []
    names = direct or _names(subject) or _names(before) or _names(kept)
    is_plain = subject[0] not in ("I", "we", "you", "there")
    names = names or _names(clause.condition)
    common = re.sub(r"^(?:the|our) ", "", _text(subject)) if is_plain else None
    topic = names[0] if names else common
    return Gap(_text(answer).strip(_QUOTES), topic, tuple(forms), tuple(wordings(everything)))


def _gaps(clause: _Clause) -> Iterator[tuple[int, Gap]]:
    """Each with its rank. Past the first phrase, only names, numbers, times and reasons count."""
    named = _subject_gap(clause) if clause.phrases and not clause.is_negated else None
    if named:
        yield 0, named
    first = True
    for at, (_, core) in enumerate(clause.phrases):
        if set(core) <= _CLOSED or (named and not at and clause.verbs[-1] in _BE):
            continue
        gap = _phrase_gap(clause, at)
        is_exact = _names(core) or _NUMBER.match(gap.answer) or _is_time(core)
        if is_exact or core[0] == "because" or (first and core[0] not in ("his", "her", "its")):
            yield 3 if named and not at else 1 if first else 2, gap
            first = False
