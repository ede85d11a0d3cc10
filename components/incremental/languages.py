"""Parallel text in several languages: read from a table, or invented. No torch is imported."""

import json
import random
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import permutations, product
from pathlib import Path
from typing import NamedTuple

from retentia.components.data.columns import Columns
from retentia.components.data.messages import DataError, Note, quoted
from retentia.components.data.table import read_table

_FILE = "languages.json"
_SYNONYMS = {
    "language": ("lang",),
    "source": ("text", "sentence", "original"),
    "target": ("english", "translation"),
}
_COLUMNS = Columns(("language", "source", "target"), ("split",), _SYNONYMS)


@dataclass(frozen=True)
class Parallel:
    source: str
    target: str


@dataclass(frozen=True)
class Language:
    name: str
    examples: list[Parallel]
    tests: list[Parallel]


def read_languages(
    path: Path,
    note: Note,
    *,
    seed: int = 0,
    columns: dict[str, str] | None = None,
    sheet: str | None = None,
) -> list[Language]:
    """In the file's order. Of a language without test rows, a quarter is held out."""
    found: dict[str, Language] = {}
    for row in read_table(path, [_COLUMNS], note, columns=columns, sheet=sheet)[1]:
        name, *texts = (" ".join(row.required(column).split()) for column in _COLUMNS.required)
        language = found.setdefault(name.casefold(), Language(name, [], []))
        (language.tests if row.is_test() else language.examples).append(Parallel(*texts))
    if len(found) < 2:
        problem = "there is one language. Add a second, to be learned after it."
        raise DataError.at(path, None, problem)
    languages = []
    for language in found.values():
        drawn = random.Random(seed).sample(language.examples, -(-len(language.examples) // 4))
        tests = language.tests or drawn
        tested = {x.source.casefold() for x in tests}
        examples = [x for x in language.examples if x.source.casefold() not in tested]
        if not examples:
            problem = (
                f"{quoted(language.name)} needs a sentence to learn from and another to test on. "
                "Add rows, or correct the name if it is misspelt."
            )
            raise DataError.at(path, None, problem)
        if language.tests and (leaked := len(language.examples) - len(examples)):
            note(f"Examples of {language.name} that are test items too are left out: {leaked}.")
        languages.append(Language(language.name, examples, tests))
    return languages


def save_languages(languages: Sequence[Language], folder: Path) -> None:
    (folder / _FILE).write_text(json.dumps([asdict(x) for x in languages]), encoding="utf-8")


def load_languages(folder: Path) -> list[Language]:
    if not (folder / _FILE).is_file():
        raise ValueError("`languages` must name a stage that uses data.languages.")
    return [
        Language(
            own["name"], *([Parallel(**x) for x in own[part]] for part in ("examples", "tests"))
        )
        for own in json.loads((folder / _FILE).read_text(encoding="utf-8"))
    ]


class _Grammar(NamedTuple):
    order: str  # of the subject, its adjective, the verb and the object
    nouns: str
    adjectives: str
    verbs: str


_GRAMMARS = {
    "Velmic": _Grammar(
        "{adjective} {subject} {object} {verb}",
        "dog horse wolf goat bear rabbit",
        "big young hungry",
        "sees chases bites",
    ),
    "Orunai": _Grammar(
        "{verb} {subject} {adjective} {object}",
        "king farmer sailor teacher doctor child",
        "tired clever poor",
        "greets follows helps",
    ),
}
_ROLES = ("adjective", "subject", "verb", "object")
_SYLLABLES = ["".join(x) for x in product("bdgklmnprstvz", "aeiou")]


def invent_languages(examples: int, tests: int, seed: int) -> list[Language]:
    """Two languages, each with its own words, word order and subjects to talk about.

    A test sentence is a new combination of words, all of which are in the examples.
    """
    draws = random.Random(seed)
    invented = iter(draws.sample(["".join(x) for x in permutations(_SYLLABLES, 2)], 100))
    languages = []
    for name, grammar in _GRAMMARS.items():
        nouns, adjectives, verbs = (words.split() for words in grammar[1:])
        lexicon = {word: next(invented) for word in nouns + adjectives + verbs}
        meanings = [x for x in product(adjectives, nouns, verbs, nouns) if x[1] != x[3]]
        draws.shuffle(meanings)
        known = {word for meaning in meanings[:examples] for word in meaning}
        unseen = [meaning for meaning in meanings[examples:] if known.issuperset(meaning)]
        if len(unseen) < tests:
            raise ValueError(
                f"{name} has {len(meanings)} sentences, and {examples} `examples` leave "
                f"{len(unseen)} of known words for {tests} `tests`. Change either."
            )
        parts = meanings[:examples], unseen[:tests]
        spoken = ([_say(meaning, grammar, lexicon) for meaning in part] for part in parts)
        languages.append(Language(name, *spoken))
    return languages


def _say(meaning: tuple[str, ...], grammar: _Grammar, lexicon: dict[str, str]) -> Parallel:
    words = {role: lexicon[word] for role, word in zip(_ROLES, meaning, strict=True)}
    return Parallel(grammar.order.format(**words), "The {} {} {} the {}.".format(*meaning))
