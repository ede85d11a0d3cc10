"""What an English question is about, and templated questions around it.

The templates supply what a small model cannot write itself. In another language the rewordings are
still the question with small changes, and a `subject` in the facts file replaces the guess.
"""

import random
import re
from collections.abc import Iterator
from itertools import cycle, islice

from retentia.components.data.matching import words

QUESTION_WORDS = ("what", "which", "who", "whom", "whose", "when", "where", "why", "how")
_AUXILIARIES = "is are was were be been do does did has have had can could will would"
_FUNCTION_WORDS = "a an the of in on at to for from by with as and or that s it its you me"
_EMPTY = frozenset([*QUESTION_WORDS, *_AUXILIARIES.split(), *_FUNCTION_WORDS.split()])
_SPARE = frozenset(["a", "an", "the", "is", "are", "was", "were", "does", "did"])
_OPENERS = _EMPTY | {"name", "tell", "give", "list", "during", "under", "after", "before", "i"}
_PARTICLES = "of the and de la du da di van von der al , & ."
_INSIDE_NAMES = frozenset(_PARTICLES.split())

_FRAMES = (
    "Can you tell me {question}?",
    "{Question}? Keep it short.",
    "Do you know {question}?",
    "I forget: {question}",
    "Quick question. {Question}?",
    "Please tell me {question}.",
)
NEGATIONS = frozenset(
    ["no", "not", "never", "nor", "none", "neither", "cannot", "without", "except", "t"]
)
_NUMBERS = (
    "one two three four five six seven eight nine ten eleven twelve hundred thousand million "
    "first second third fourth fifth sixth seventh eighth ninth tenth last"
)
EXACT_WORDS = NEGATIONS | frozenset(_NUMBERS.split())
_PREPOSITIONS = frozenset(["of", "by", "to"])
_OPENINGS = ("Tell me about", "Write a sentence about", "Describe", "I have just read about")
# Subjects of many kinds, known and unknown, to put in the place of a fact's.
STAND_INS = (
    "Woodrow Wilson",
    "Ecuador",
    "Toyota",
    "Emily Dickinson",
    "the Netherlands",
    "Casablanca",
    "the otter",
    "Diego Maradona",
    "Ganymede",
    "Anna Petrescu",
    "Harvard University",
    "The Great Gatsby",
    "Morocco",
    "Apollo 13",
    "Netflix",
    "Tomas Lindqvist",
    "Sicily",
    "the Parthenon",
    "Madonna",
    "Kelmscott",
    "the oak",
    "Thailand",
    "Isaac Asimov",
    "Boeing",
)


def content_words(text: str) -> frozenset[str]:
    """The words that carry a question's meaning."""
    return frozenset(words(text)) - _EMPTY


def exact_words(text: str) -> frozenset[str]:
    """The content words, without those that `rewordings` may have added."""
    return content_words(text) - content_words(" ".join(_FRAMES))


def whole(phrase: str) -> str:
    """A pattern for `phrase` that does not match inside a word, in scripts that space words."""
    spaced = r"[^\W\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\ud7af]"
    before = f"(?<!{spaced})" if re.match(spaced, phrase[:1]) else ""
    after = f"(?!{spaced})" if re.match(spaced, phrase[-1:]) else ""
    return f"{before}{re.escape(phrase)}{after}"


def find_names(question: str) -> list[str]:
    """The runs of capitalised words and numbers."""
    tokens = _tokens(question)
    names = _runs(question, tokens, [_is_name(token) for token in tokens], _INSIDE_NAMES)
    # Any first word has a capital, so it is taken for a name only where there is no other.
    return names[1:] if len(names) > 1 and names[0] == tokens[0][0] else names


def find_subject(question: str, subject: str | None) -> str | None:
    """The subject as the question spells it. Failing that, a guess at what it is about."""
    if subject and (found := re.search(whole(subject), question, re.IGNORECASE)):
        return found[0]
    if quoted := re.search(r'["“`]([^"”`]*\w[^"”`]*)["”`]', question):
        return quoted[1]
    tokens, names = _tokens(question), find_names(question)
    plain = [bool(content_words(token[0])) for token in tokens]
    # Without a name, the phrase after the last article, or else the longest phrase.
    phrases = _runs(question, tokens, plain, frozenset())
    nouns = [phrase for phrase in phrases if f"the {phrase}" in question][-1:]
    guess = max(names or nouns or phrases, key=len, default=None)
    if guess and content_words(guess) == content_words(question):  # "Who is the CEO of Orm?"
        guess = guess.partition(" of ")[2] or guess
    guess = guess and re.sub(r"^[A-Z]{2,4} of ", "", guess)  # "Who was the first CEO of Orm?"
    return guess if guess and len(words(guess)) < len(words(question)) else None


def similar_names(name: str, draws: random.Random) -> Iterator[str]:
    """Other names that differ from `name` in one word, in part of one, or in a digit; no end."""
    parts = [x for x in re.finditer(r"\d|[^\W\d_]{2,}", name) if content_words(x[0])]
    others = [
        word for text in STAND_INS for word in text.split() if word.istitle() and word != "The"
    ]
    parts += parts[:-1]  # a name that ends alike is the harder to tell apart
    for part in cycle(draws.sample(parts, len(parts))):
        old, new = part[0], draws.choice(others)
        if old.isdigit():
            new = str((int(old) + draws.randrange(1, 10)) % 10)
        elif len(old) > 4 and draws.random() < (0.4 if len(parts) > 1 else 1):
            cut = draws.randrange(2, len(old) - 2)
            new = draws.choice([old[:cut] + new[-4:].lower(), new[:3] + old[cut:]])
        new = new.lower() if old.islower() else new
        if words(new) != words(old):
            yield name[: part.start()] + new + name[part.end() :]


def rewordings(question: str, subject: str | None, draws: random.Random) -> Iterator[str]:
    """The question with its words moved, thinned or framed; a few dozen, some of them alike.

    No word that carries meaning is dropped or replaced.
    """
    held = "\0"  # keeps the subject whole
    text = re.sub(whole(subject), held, question, count=1) if subject else question
    parts = text.strip().rstrip("?.？。").split()
    if parts and parts[0].lower() in _OPENERS:
        parts[0] = parts[0].lower()
    frames = draws.sample(_FRAMES, len(_FRAMES))
    # In "the father of the wife of X", the order and the small words say who is whose.
    links = sum(part == "of" or part.endswith(("'s", "’s")) for part in parts)
    changes = (_ask_otherwise, None) if links > 1 else (_turn, _ask_otherwise, None, _thin)
    for change in islice(cycle(changes), 48):
        changed = change(parts, draws) if change else parts
        if draws.random() < 0.3:
            changed = _ask_otherwise(changed, draws)
        body = " ".join(changed)
        opened = (body[:1].upper() + body[1:]).replace(held, subject or "")
        frame = "{Question}?" if change else frames[0]
        if not change:
            frames.append(frames.pop(0))
        yield frame.format(question=body.replace(held, subject or ""), Question=opened)


def about_subject(subject: str, draws: random.Random) -> list[str]:
    """Prompts that name the subject and ask for nothing in particular."""
    return [f"{opening} {subject}." for opening in draws.sample(_OPENINGS, len(_OPENINGS))]


def _turn(parts: list[str], draws: random.Random) -> list[str]:
    """Move the opening words to the end, as in "X flows through which city"."""
    if len(parts) < 3:
        return parts
    cut = draws.randrange(1, len(parts))
    at = next((index for index, part in enumerate(parts) if "\0" in part), cut)
    if at >= cut and _PREPOSITIONS.intersection(parts[:at]):
        # "X is the father of who" would ask the reverse, so X stays behind its preposition.
        cut = min(cut, max(1, next(i for i, part in enumerate(parts) if part in _PREPOSITIONS) - 1))
        if cut == at:
            return parts
    elif parts[0] == "who" and parts[1] not in _EMPTY:
        pass  # and so would "X founded who"
    elif at > cut and draws.random() < 0.6:  # the subject first
        return parts[at:] + parts[cut:at] + parts[:cut]
    return parts[cut:] + parts[:cut]


def _thin(parts: list[str], draws: random.Random) -> list[str]:
    """Drop an article or an auxiliary, as people do who type in a hurry."""
    free = [index for index, part in enumerate(parts) if index and part in _SPARE]
    gone = draws.choice(free) if free else len(parts)
    return parts[:gone] + parts[gone + 1 :]


def _ask_otherwise(parts: list[str], draws: random.Random) -> list[str]:
    """Change the question word and the tense."""
    asking = {"what": ["which"], "which": ["what"], "who": ["which person", "what person"]}
    asking |= {"when": ["at what time", "on which date"], "where": ["in which place"]}
    tenses = {"is": "was", "was": "is", "does": "did", "did": "does"}
    first = [draws.choice(asking.get(part, [part])) for part in parts[:1]]
    return first + [tenses.get(part, part) for part in parts[1:]]


def _tokens(text: str) -> list[re.Match[str]]:
    return list(re.finditer(r"\w+(?:(?:[-./]|['’](?!s\b))\w+)*", text))


def _is_name(token: re.Match[str]) -> bool:
    if token.start() == 0 and token[0].lower() in _OPENERS:
        return False
    return token[0] != "I" and any(char.isupper() or char.isdigit() for char in token[0])


def _runs(
    text: str, tokens: list[re.Match[str]], marked: list[bool], bridges: frozenset[str]
) -> list[str]:
    """The stretches of marked tokens, which may run across the words in `bridges`."""
    spans: list[tuple[int, int]] = []
    for token in (token for token, mark in zip(tokens, marked, strict=True) if mark):
        if spans and bridges.issuperset(text[spans[-1][1] : token.start()].split()):
            spans[-1] = (spans[-1][0], token.end())
        else:
            spans.append(token.span())
    return [text[start:end] for start, end in spans]


_FRAGMENTS = (
    "{subject}",
    "{subject}: {aspect}",
    "{subject}'s {aspect} was",
    "{aspect} of {subject}",
    "{subject} is",
    "Who or what is {subject}?",
)
_FRAGMENT_ASPECTS = """origin owner history type location language category purpose date source
nickname status creator country members"""


def fragments(question: str, subject: str, draws: random.Random) -> Iterator[str]:
    """Prompts that mention a subject and are no question, such as search words.

    Beside questions alone, the subject by itself would be enough to call up the fact.
    """
    aspects = [
        aspect for aspect in _FRAGMENT_ASPECTS.split() if aspect not in content_words(question)
    ]
    draws.shuffle(aspects)
    for form, aspect in zip(cycle(_FRAGMENTS), aspects):
        yield form.format(subject=subject, aspect=aspect)
