"""Parallel text in several languages. Importing this does not import torch."""

import json
import random
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from retentia.components.data.columns import Columns
from retentia.components.data.messages import DataError, Note, quoted
from retentia.components.data.splits import is_test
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
        (language.tests if is_test(row) else language.examples).append(Parallel(*texts))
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
