"""Classes of English words, from lists and from a dictionary."""

import re
from collections.abc import Sequence
from functools import cache

from lemminflect import getAllInflections, getAllLemmas

Words = tuple[str, ...]


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


BE = word_set("am is are was were be been")
_AUXILIARIES = BE | word_set("has have had do does did can cannot could will would must should may")
_AUXILIARIES |= word_set("might shall")
ARTICLES = word_set("a an the")
DETERMINERS = ARTICLES | word_set(
    "my our your his her its their this these those all each every no"
)
PREPOSITIONS = word_set(
    "about above according across after against along among around as at before behind below "
    "beside between by despite down due during for from in including inside into near next of off "
    "on onto out outside over per since than through throughout to towards under until up via "
    "with within without"
)
PRONOUNS = word_set("he she it they this that these those him her them me us you")
RELATIVES = word_set("who which that whose where")
CONDITIONS = word_set("if unless when whenever once except only provided")
JOINS = word_set("and but while whereas so although though because")
HEDGES = word_set("now also actually currently still mostly mainly really just even then thus")
ROUGHLY = word_set("about around roughly nearly almost approximately exactly some")
CLOSED = _AUXILIARIES | DETERMINERS | PREPOSITIONS | PRONOUNS | RELATIVES | CONDITIONS
CLOSED |= JOINS | HEDGES | word_set("or not never there we ,")
PLACES = word_set(
    "Mount Mt. Lake Port Cape Fort River New North South East West Upper Lower Project"
)
PERSON = re.compile(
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
BOUND = r"(?:at (?:least|most)|up to|(?:no )?(?:more|less|fewer) than|over|under) "
NUMBER = re.compile(
    rf"(?:{BOUND})?[$€£¥]?[-−]?\d[\d.,]*(?:[kmM%]|bn|°[CF]?)?"
    r"|(?i:one|two|three|four|five|six|seven|eight|nine|ten"
    r"|eleven|twelve|(?:thir|four|fif|six|seven|eigh|nine)t(?:een|y)(?:-\w+)?|(?:twen|for)ty(?:-\w+)?"
    r"|hundred|thousand|[mb]illion)"
)
QUOTES = '"“”`'


@cache
def word_kinds(word: str) -> dict[str, Words]:
    """The parts of speech that a word in lower case can be, with its lemmas."""
    return dict(getAllLemmas(word)) if word.islower() else {}


@cache
def verb_forms(word: str) -> dict[str, str]:
    """The forms of a verb that the word can be, as Penn tags, with the lemma of each."""
    forms: dict[str, str] = {}
    for lemma in reversed(
        () if word in CLOSED - _AUXILIARIES else word_kinds(word).get("VERB", ())
    ):
        own = getAllInflections(lemma, "VERB")
        own.setdefault("VBN", own.get("VBD", ()))
        forms |= {tag: lemma for tag, spellings in own.items() if word in spellings}
    return forms


def is_auxiliary(word: str) -> bool:
    return word in _AUXILIARIES or bool(re.fullmatch(r"[a-z]+n['’]t", word))


def looks_like_name(word: str) -> bool:
    return word != "I" and (word[0] in QUOTES or any(map(str.isupper, word)))


def is_plural(word: str) -> bool:
    return word.endswith("s") or word in ("people", "children", "men", "women", "staff", "police")


def tells_time(core: Words) -> bool:
    return bool(_TIME.search(as_text(core))) and all(
        _TIME.search(word) or word in ("AM", "PM") or not looks_like_name(word) for word in core
    )


def as_text(*parts: Sequence[str]) -> str:
    return " ".join(word for part in parts for word in part).replace(" ,", ",")


def names_in(words: Words) -> list[str]:
    """Runs of capitalised words, with their numbers and the small words within them."""

    def mark(word: str) -> str:
        if looks_like_name(word) and not tells_time((word,)) and not re.fullmatch("C[A-Z]O", word):
            return "N"
        return "d" if word[0].isdigit() else "j" if word in ("&", "of") else " "

    runs = re.finditer("N(?:[Nd]|jN)*", "".join(map(mark, words)))
    return [re.sub(r"['’]s?$", "", as_text(words[slice(*x.span())])).strip(QUOTES) for x in runs]


def names_person(words: Words) -> bool:
    """By its spelling alone: "Pia Lund", unlike "Orm Press" and "Mount Orm"."""
    if len(words) < 2 or words[0] in PLACES or not all(word[0].isupper() for word in words):
        return False
    return words[0].endswith(".") or not word_kinds(words[-1].lower())
