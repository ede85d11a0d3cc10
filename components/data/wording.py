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
_VAGUE = (
    "thing",
    "one",
    "kind",
    "linked with",
    "associated with",
    "said to have",
    "usually given",
    "on record",
    "really",
    "get",
    "belong to",
    "go with",
)
_NEGATIONS = "no not never nor none neither cannot without except t"
_NUMBERS = (
    "one two three four five six seven eight nine ten eleven twelve hundred thousand million "
    "first second third fourth fifth sixth seventh eighth ninth tenth last"
)
EXACT_WORDS = frozenset([*_NEGATIONS.split(), *_NUMBERS.split()])
_PREPOSITIONS = frozenset(["of", "by", "to"])
# Other things to say about a subject. None has the form of a benchmark's locality items.
_ABOUT = (
    "What is the {aspect} of {subject}?",
    "{opening} {subject}.",
    "Tell me {subject}'s {aspect}.",
    "I wonder about {subject} and the {aspect}",
)
# Each aspect, with the words of questions that ask for it under another name.
_ASPECTS = {
    "reputation": "known famous",
    "history": "",
    "spelling": "spell spelled spelt written",
    "size": "big large small tall high height long length wide area many much population",
    "age": "old young born birth birthday",
    "full name": "called named",
    "short name": "called named nickname abbreviation acronym",
    "main weakness": "weak flaw",
    "best description": "describe",
    "general class": "kind type sort category family genus",
    "cultural background": "culture nationality ethnicity origin",
    "closest rival": "enemy competitor opponent",
    "public image": "known famous",
    "first letter": "initial",
}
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
    return content_words(text) - content_words(" ".join([*_VAGUE, *_FRAMES]))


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
    return guess if guess and len(words(guess)) < len(words(question)) else None


def leading_name(text: str) -> str | None:
    """The name that `text` begins with, perhaps after an article."""
    found = re.match(r"\s*((?:the )?[A-Z][\w-]*(?: (?:of )?[A-Z\d][\w-]*)*)(?=\W)", text)
    return found[1] if found and content_words(found[1]) else None


def rewordings(question: str, subject: str | None, draws: random.Random) -> Iterator[str]:
    """The question with its words moved, dropped or framed; a few dozen, some of them alike."""
    held = "\0"  # keeps the subject whole
    text = re.sub(whole(subject), held, question, count=1) if subject else question
    parts = text.strip().rstrip("?.？。").split()
    if parts and parts[0].lower() in _OPENERS:
        parts[0] = parts[0].lower()
    frames = draws.sample(_FRAMES, len(_FRAMES))
    changes = (_blur, _turn, _blur, None, _thin, _turn)
    for change in islice(cycle(changes), 48):
        changed = change(parts, draws) if change else parts
        if change and draws.random() < 0.5:
            changed = draws.choice([_blur, _ask_otherwise])(changed, draws)
        body = " ".join(changed)
        opened = (body[:1].upper() + body[1:]).replace(held, subject or "")
        frame = "{Question}?" if change else frames[0]
        if not change:
            frames.append(frames.pop(0))
        yield frame.format(question=body.replace(held, subject or ""), Question=opened)


def about_subject(question: str, subject: str, draws: random.Random) -> Iterator[str]:
    """Prompts that name the subject but do not ask for the fact."""
    asked = content_words(question)
    aspects = [x for x, alike in _ASPECTS.items() if not content_words(f"{x} {alike}") & asked]
    draws.shuffle(aspects)
    for form, aspect in zip(cycle(_ABOUT), aspects):
        yield form.format(subject=subject, aspect=aspect, opening=draws.choice(_OPENINGS))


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
    """Drop a word, so that no single one is needed to recall the fact."""
    free = [i for i in _changeable(parts) if parts[i] not in QUESTION_WORDS]
    if len(free) < 2:
        return parts
    gone = draws.choice(free)
    return parts[:gone] + parts[gone + 1 :]


def _blur(parts: list[str], draws: random.Random) -> list[str]:
    """Put a vague phrase in a word's place, as a stand-in for synonyms that no rule can know."""
    free = [i for i in _changeable(parts) if content_words(parts[i])]
    if not free:
        return parts
    gone = draws.choice(free)
    return [*parts[:gone], draws.choice(_VAGUE), *parts[gone + 1 :]]


def _changeable(parts: list[str]) -> list[int]:
    """The words that may go: never a name, number or negation, nor the last that tell the fact."""
    telling = sum(bool(exact_words(part)) for part in parts)
    spare = telling > 2 or any("\0" in part for part in parts)
    return [
        index
        for index, part in enumerate(parts)
        if not any(char == "\0" or char.isupper() or char.isdigit() for char in part)
        and EXACT_WORDS.isdisjoint(words(part))
        and (spare or not content_words(part))
    ]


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


_RECASTS = (
    "What is the {noun} of {subject}?",
    "What was {subject}'s {noun}?",
    "{Asking} did {subject} {verb}?",
    "{Asking} was {subject} {done}?",
    "What's the name of the {noun} for {subject}?",
    "Which {noun} does {subject} {verb}?",
    "{Asking} {done} {subject}?",
    "{Asking} is {subject}'s {noun}?",
    "In what {noun} is {subject}?",
    "{Asking} has {subject} {done}?",
    "What {noun} is {subject}?",
    "{Asking} is the {noun} that {done} {subject}?",
    "By which {noun} was {subject} {done}?",
)
# Vague verbs stand in for the synonyms that no rule can know.
_VERBS = "have get make take give bring find hold use show appear happen come go"
_PARTICIPLES = "had got made taken given brought found held used shown listed placed known recorded"
_OWN_VERB = 0.4  # the share of recasts whose verb is one of the question's words
_ASKED_BY = {"when": "year date day", "where": "city town place location country state"}
_NO_KEY_WORDS = ("name", "kind", "type")


def recasts(question: str, subject: str, draws: random.Random) -> Iterator[str]:
    """The question's key words in other forms of question, without end and not always grammatical.

    Moving or dropping words keeps the way a reply would open, and that is much of what a model's
    state holds at the end of a prompt. Another form, such as "When did X …?" for "What year was X
    …?", changes it. Only a simple question has any.
    """
    rest = words(re.sub(whole(subject), " ", question))
    asking = [word for word in rest if word in QUESTION_WORDS][:1]
    # A form holds one or two key words, so it would lose a negation, a number or a second name.
    if not asking or not _is_simple(question.replace(subject, "")):
        return
    keys = [x for x in rest if content_words(x) and x not in _NO_KEY_WORDS] or ["name"]
    past = [word for word in keys if word.endswith("ed")]
    nouns = [word for word in keys if word not in past] or keys
    asking += [word for word, cues in _ASKED_BY.items() if set(cues.split()).intersection(rest)]
    opening = "who" if asking[-1] == "whom" else asking[-1]
    for form in cycle(draws.sample(_RECASTS, len(_RECASTS))):
        verb, done = draws.choice(_VERBS.split()), draws.choice(_PARTICIPLES.split())
        if draws.random() < _OWN_VERB:
            verb, done = draws.choice(keys), draws.choice(past or [done])
        noun, first = draws.choice(nouns), opening
        if opening in ("what", "which"):
            first = "what" if "{noun}" in form else f"{draws.choice(['what', 'which'])} {noun}"
        yield form.format(
            subject=subject, noun=noun, verb=verb, done=done, Asking=first.capitalize()
        )


def _is_simple(rest: str) -> bool:
    marked = any(char.isupper() or char.isdigit() for char in rest.strip()[1:])
    return not marked and EXACT_WORDS.isdisjoint(words(rest))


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
