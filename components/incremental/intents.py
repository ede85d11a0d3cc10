"""Labelled texts, and the groups of classes in their order of arrival. No torch is imported.

The files are CLINC's and Banking's as published, or any table.
"""

import json
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from retentia.components.data.columns import Columns
from retentia.components.data.messages import DataError, Note, listing, quoted
from retentia.components.data.table import read_table
from retentia.components.data.text import format_suffix, read_text

_FILE = "groups.json"
_SYNONYMS = {
    "text": ("utterance", "sentence", "query", "question", "content"),
    "label": ("category", "intent", "class"),
}
_COLUMNS = Columns(("text", "label"), ("split",), _SYNONYMS)


@dataclass(frozen=True)
class Labelled:
    text: str
    label: str


def read_intents(
    path: Path,
    test: Path | None,
    note: Note,
    *,
    columns: dict[str, str] | None = None,
    sheet: str | None = None,
) -> tuple[list[Labelled], list[Labelled]]:
    """The examples to learn from, and the test items if the files set any apart.

    A label's underscores become spaces, and labels that differ only in case are one.
    """
    if path.is_dir():
        if not (path / "train.csv").is_file():
            problem = "this folder has no train.csv. Name a file, such as CLINC's data_full.json."
            raise DataError.at(path, None, problem)
        path, test = path / "train.csv", test or path / "test.csv"
    rows = _read_clinc(path, note) or _read_rows(path, note, columns, sheet)
    if test:
        rows = [row for row in rows if not row[2]]
        rows += [(text, label, True) for text, label, _ in _read_rows(test, note, columns, sheet)]
    names: dict[str, str] = {}
    parts: tuple[list[Labelled], list[Labelled]] = [], []
    for text, label, tested in rows:
        name = " ".join(label.replace("_", " ").split()) or label
        name = names.setdefault(name.casefold(), name)
        parts[tested].append(Labelled(" ".join(text.split()), name))
    if all(name.isdigit() for name in names):
        note("The labels are numbers. They are scored as text, so names would do better.")
    return parts


def _read_rows(
    path: Path, note: Note, columns: dict[str, str] | None, sheet: str | None
) -> list[tuple[str, str, bool]]:
    _, rows = read_table(path, [_COLUMNS], note, columns=columns, sheet=sheet)
    return [(row.required("text"), row.required("label"), row.is_test()) for row in rows]


def _read_clinc(path: Path, note: Note) -> list[tuple[str, str, bool]]:
    """Its in-scope `train` and `test`. Any other file gives nothing."""
    if format_suffix(path) != ".json":
        return []
    try:
        splits = json.loads(read_text(path, note))
    except (json.JSONDecodeError, RecursionError):
        return []  # the reader of tables says where
    if not isinstance(splits, dict) or not isinstance(splits.get("train"), list):
        return []
    rows = []
    for split in ("train", "test"):
        pairs = splits.get(split, [])
        for number, pair in enumerate(pairs if isinstance(pairs, list) else [pairs], 1):
            match pair:
                case [str(text), str(label)] if text.strip() and label.strip():
                    rows.append((text, label, split == "test"))
                case _:
                    problem = f'item {number} of "{split}" is not ["text", "label"], as in CLINC.'
                    raise DataError.at(path, None, problem)
    return rows


@dataclass(frozen=True)
class Group:
    examples: list[Labelled]  # in the order in which they are read
    tests: list[Labelled]


@dataclass(frozen=True)
class Sizes:
    """The stage `data.intents` describes the fields."""

    groups: int
    classes: int | None = None
    offset: int = 0
    examples: int | None = None
    tests: int | None = None
    seed: int = 0


def arrange(
    training: Sequence[Labelled], testing: Sequence[Labelled], sizes: Sizes, note: Note
) -> list[Group]:
    """Without test items, a quarter of each class is held out. No test item is an example too."""
    learned, tested = _by_label(training, sizes.seed), _by_label(testing, sizes.seed)
    if unknown := [quoted(label) for label in tested if label not in learned]:
        raise ValueError(f"There are test items but no examples of {listing(unknown)}. Add some.")
    labels = _choose_labels(sorted(learned), sizes)
    if not testing:
        for label in labels:
            held = -(-len(learned[label]) // 4)
            tested[label], learned[label] = learned[label][:held], learned[label][held:]
    taught = {x.text.casefold() for label in labels for x in learned[label][: sizes.examples]}
    if leaked := sum(x.text.casefold() in taught for label in labels for x in tested[label]):
        note(f"Test items that are examples too are left out: {leaked}.")
    groups = []
    for index in range(sizes.groups):
        group, (start, stop) = Group([], []), (len(labels) * x for x in (index, index + 1))
        for label in labels[start // sizes.groups : stop // sizes.groups]:
            unseen = [x for x in tested[label] if x.text.casefold() not in taught]
            if not learned[label] or not unseen:
                raise ValueError(
                    f"The class {quoted(label)} needs an example and another text to test it on. "
                    "Add texts, or correct the label if it is misspelt."
                )
            group.examples.extend(learned[label][: sizes.examples])
            group.tests.extend(unseen[: sizes.tests])
        random.Random(f"{sizes.seed} {index}").shuffle(group.examples)
        groups.append(group)
    return groups


def save_groups(groups: Sequence[Group], folder: Path) -> None:
    (folder / _FILE).write_text(json.dumps([asdict(group) for group in groups]), encoding="utf-8")


def load_groups(folder: Path) -> list[Group]:
    if not (folder / _FILE).is_file():
        raise ValueError("`classes` must name a stage that uses data.intents.")
    return [
        Group(*([Labelled(**x) for x in group[part]] for part in ("examples", "tests")))
        for group in json.loads((folder / _FILE).read_text(encoding="utf-8"))
    ]


def _by_label(items: Sequence[Labelled], seed: int) -> dict[str, list[Labelled]]:
    """Each class is shuffled apart, so that a larger size only adds items."""
    classes = defaultdict(list)
    for item in dict.fromkeys(items):
        classes[item.label].append(item)
    for label, own in classes.items():
        random.Random(f"{seed} {label}").shuffle(own)
    return classes


def _choose_labels(labels: list[str], sizes: Sizes) -> list[str]:
    random.Random(sizes.seed).shuffle(labels)
    chosen = labels[sizes.offset :][: sizes.classes]
    if len(chosen) < (sizes.classes or 1):
        raise ValueError(
            f"There are {len(labels)} classes, which is too few for `offset` and `classes`."
        )
    if len(chosen) < sizes.groups:
        raise ValueError(f"{len(chosen)} classes cannot fill {sizes.groups} `groups`. Lower it.")
    return chosen
