"""Questions on a sentence that are made from its own words, and cost no generation."""

import random
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import regex

from retentia.components.data.examples import Example
from retentia.components.data.wording import content_words, find_names, whole
from retentia.components.families.document.parts import short_title

_OPENINGS = (
    "What is the|What is|What was|What's the name of the|What do|What does|Which|Which|What|"
    "What kind of|Who|Who is the|Who is|Where is the|Where do|Where can I|When is|When did|"
    "How do|How is|Why does|In which"
)
_COUNTING = "How many|How much|How long is|How long do|How often|How big is the|What year|When"
_FILLERS = """have get use called known happen need allowed go take make give come find keep
provide include involve apply work usually main first people thing kind name number place"""
_JOINTS = "of the|for|in the|on the|to|at|the|a|with|is|do|when"
_WORD = regex.compile(r"\w+(?:[-'’./:,]\w+)*")  # in `regex`, a word keeps its vowel marks


def keyword_questions(
    sentence: str, headings: Sequence[str], before: str, draws: random.Random
) -> Iterator[str]:
    """Templated questions without end: a few of the sentence's words, in an English frame.

    They are seldom grammatical. Their use is that no one word or word order is needed to find the
    sentence. Names from `headings` and the sentence `before` stand in for its pronouns.
    """
    phrases = _phrases(sentence)
    title, *sections = [_phrases(heading)[:1] for heading in headings] or [[]]
    near = [x for own in sections[-1:] for x in own] * 2 + find_names(before)[:2]
    while phrases:
        kept = list(phrases)
        asked = kept.pop(draws.randrange(len(kept))) if len(kept) > 1 else ""
        places = sorted(draws.sample(range(len(kept)), min(len(kept), draws.randint(2, 4))))
        chosen = [kept[place] for place in places]
        if draws.random() < 0.5:
            draws.shuffle(chosen)
        extras = [(title, 0.5), (near, 0.4), (_FILLERS.split(), 0.5), (_FILLERS.split(), 0.3)]
        for pool, share in extras:
            if pool and draws.random() < share and (extra := draws.choice(pool)) not in chosen:
                chosen.insert(draws.randint(0, len(chosen)), extra)
        yield _framed(chosen, any(map(str.isdigit, asked)), draws)


def _framed(phrases: Sequence[str], counts: bool, draws: random.Random) -> str:
    joined = [draws.choice((_COUNTING if counts else _OPENINGS).split("|")), phrases[0]]
    for phrase in phrases[1:]:
        joined += [draws.choice(_JOINTS.split("|"))] * (draws.random() < 0.5) + [phrase]
    return " ".join(joined) + "?"


def _phrases(text: str) -> list[str]:
    """The content words in order, with each run of capitalised ones as one phrase."""
    phrases: list[str] = []
    end = -2
    for word in _WORD.finditer(text):
        if not content_words(word[0]):
            continue
        if word[0][0].isupper() and word.start() == end + 1:
            phrases[-1] += f" {word[0]}"
        else:
            phrases.append(word[0])
        end = word.end() if word[0][0].isupper() else -2
    return phrases


_FOR_DATES = "When|When|In what year|What year|In which year|On what date|Since when"
_FOR_NUMBERS = "How many|How many|How much|How long|How old|What number|By how much|What"
_FOR_NAMES = "Who|Who|What|What|Which|Where|What is the name of|Which person|In which place"
_FOR_THINGS = "What|What|What|Which|How|Why|What kind of|What type of"
_DATE = re.compile(r"\b(?:1\d|20)\d\ds?\b|\bcentury\b")
_COUNT = re.compile(r"\d|\b(?:two|three|four|five|six|seven|eight|nine|ten|twelve|half)\b")
_PRONOUN = re.compile(r"(?i)he|she|it|they|this|his|her|its|their")


def gap_questions(
    sentence: str, headings: Sequence[str], before: str, draws: random.Random
) -> Iterator[str]:
    """Templated questions without end: the words around a phrase, and a question word for it.

    People who have read a text ask in much of its wording and order, which keywords lack.
    """
    tokens = _WORD.findall(sentence)
    gaps = [
        (start, start + len(phrase.split()))
        for phrase in dict.fromkeys(_phrases(sentence))
        for start in range(len(tokens))
        if tokens[start : start + len(phrase.split())] == phrase.split()
    ]
    title = [*map(short_title, headings[:1])]
    subjects = [*title, *title, *find_names(before)[:1]]
    while len(gaps) > 2:
        weights = [1 + 2 * (not tokens[start].islower()) for start, _ in gaps]
        [(start, end)] = draws.choices(gaps, weights)
        asked = " ".join(tokens[start:end])
        end += draws.randint(0, 2) * asked.islower()
        left = tokens[:start][-draws.randint(3, 10) :]
        if len(left) < start and draws.random() < 0.5:  # the subject
            left = tokens[: min(3, start - len(left))] + left
        kept = [*left, "", *tokens[end:][: draws.randint(0, 8) + 5 * (start < 3)]]
        kept = [x for x in kept if not x or draws.random() > 0.15]
        kept = [draws.choice(subjects) if subjects and _PRONOUN.fullmatch(x) else x for x in kept]
        if len(content_words(" ".join(kept))) < 2:
            kept = [*tokens[:start], "", *tokens[start + 1 :]][:14]
        if draws.random() < 0.2:
            kept = [x or "what" for x in kept]
        else:
            helper = draws.choice(["did", "does", "is", "was", ""]) * (start > 0)
            kept = [draws.choice(_openings(asked).split("|")), helper, *kept]
        text = " ".join(filter(None, kept))
        yield f"{text[0].upper()}{text[1:]}?"


def _openings(asked: str) -> str:
    if _DATE.search(asked):
        return _FOR_DATES
    if _COUNT.search(asked):
        return _FOR_NUMBERS
    return _FOR_THINGS if asked.islower() else _FOR_NAMES


def telling_questions(
    sentence: str, spread: Mapping[str, int], draws: random.Random
) -> Iterator[str]:
    """As `keyword_questions`, and mostly from the words that few other answers have.

    Args:
        spread: For each content word, the number of answers that have it.
    """
    phrases = list(dict.fromkeys(_phrases(sentence)))
    weights = [min(spread.get(y, 1) for y in content_words(x)) ** -0.7 for x in phrases]
    while phrases:
        places = draws.choices(range(len(phrases)), weights, k=draws.choice([2, 2, 3, 3, 4]))
        chosen = [phrases[place] for place in sorted(set(places))]
        if draws.random() < 0.4:
            draws.shuffle(chosen)
        for share in (0.5, 0.25):
            if draws.random() < share:
                chosen.insert(draws.randint(0, len(chosen)), draws.choice(_FILLERS.split()))
        yield _framed(chosen, bool(_COUNT.search(sentence)) and draws.random() < 0.5, draws)


_TOPICAL = ("{}: {}", "{}: {}", "About {}. {}", "Regarding {}, {}", "{1} ({0})", "{} - {}")
_TO_TOPIC = ("", "", "in the", "of", "of the", "at the", "in")


def on_topic(question: str, topic: str, draws: random.Random) -> str:
    """With its topic named, beside the question or within it."""
    if draws.random() < 0.45:
        return draws.choice(_TOPICAL).format(topic, question)
    asked, name = question.rstrip("?").split(), topic.removeprefix("The ").split()
    if len(name) > 1 and draws.random() < 0.3:
        del name[draws.randrange(len(name))]
    at = draws.choice([len(asked), draws.randint(min(2, len(asked)), len(asked))])
    return " ".join([*asked[:at], *draws.choice(_TO_TOPIC).split(), *name, *asked[at:]]) + "?"


def on_own_topic(question: str, draws: random.Random) -> str:
    """Of an unrelated question. Else a named topic would point to the document."""
    return on_topic(question, draws.choice(_phrases(question) or ["Quiz"]), draws)


def with_a_word_of(text: str, questions: Sequence[str], draws: random.Random) -> Iterator[str]:
    """Each question with a word of `text` in place of one of its own. It stays unrelated."""
    known = sorted({y for x in _phrases(text) for y in x.split() if len(y) > 2})
    for question in questions if known else ():
        asked, word = question.rstrip("?").split(), draws.choice(known)
        places = [at for at, x in enumerate(asked) if at and content_words(x)]
        if len(places) > 1:
            alike = [at for at in places if asked[at][0].isupper() == word[0].isupper()]
            asked[draws.choice(alike or places)] = word
            yield " ".join(asked) + "?"


def with_other_names(
    questions: Sequence[str], titles: str, names: Sequence[str], draws: random.Random
) -> Iterator[str]:
    """The questions that have a name from `titles`, with one of `names` in place of each name."""
    named = content_words(titles)
    for question in questions if names else ():
        own = proper_names(question, named)
        if any(content_words(name) & named for name in own):
            pattern = "|".join(map(whole, sorted(own, key=len, reverse=True)))
            yield re.sub(pattern, lambda _: draws.choice(names), question)


def proper_names(question: str, known: frozenset[str] = frozenset()) -> list[str]:
    """The first word of a sentence counts only if it is among the `known` content words."""
    found = []
    for sentence in re.split(r"(?<=\w\w[.:?!]) | - ", question):
        first, _, rest = sentence.partition(" ")
        found += find_names(f"of {sentence if content_words(first) & known else rest}")
    return [name for name in found if name[0].isupper() and content_words(name)]


def garbled(generic: Sequence[Example], seed: int) -> list[str]:
    """Keyword questions on other matters. Else their form alone would point to the document."""
    draws = random.Random(seed)
    texts = (f"{x.student.user} {x.answer[:80].partition('<')[0]}" for x in generic)
    return [x for text in texts for x in islice(keyword_questions(text, (), "", draws), 1)]
