"""A suite's items: read from files or a Hugging Face dataset, chosen, and stored for scoring."""

import hashlib
import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from retentia.components.data.hub_datasets import Location, check_installed, load_splits
from retentia.components.data.messages import DataError, Note, listing, on_lines
from retentia.components.data.table import is_table, read_table
from retentia.components.data.text import read_text
from retentia.components.evaluation.suites.benchmarks import Selection, Suite, find_suite, passages
from retentia.components.evaluation.suites.runner import SuiteItem
from retentia.components.versioned import read_versioned, write_versioned

_TEXTS = (".txt", ".md", ".raw", ".tokens")
_ABOUT = re.compile(r"(readme|licen[cs]e|source|notice)\b", re.IGNORECASE)
# As in test.jsonl, anatomy_dev.csv, wiki.test.raw and train-00000-of-00001.parquet.
_SPLIT = re.compile(r"(?:^|[_.-])(test|dev|train|val|valid|validation)(?:-\d+-of-\d+)?$", re.I)


def item_files(suite: Suite, path: Path, note: Note) -> list[Path]:
    """Of a folder: its `test` folder's files, or those named for that split, or those of none."""
    if not path.is_dir():
        return [path]
    files = _files(suite, path / "test" if (path / "test").is_dir() else path)
    chosen = [x for x in files if _name(x)[1] == "test"] or [x for x in files if not _name(x)[1]]
    if not (chosen := chosen or (files if len({_name(x)[1] for x in files}) == 1 else [])):
        found = listing(sorted(x.name for x in path.iterdir())) or "nothing"
        problem = f"there are no test files here (found {found}). Name a file, or its folder."
        raise DataError.at(path, None, problem)
    if (split := _name(chosen[0])[1]) not in ("test", ""):
        note(f"{path.name}: there are no test files, so the {split} split was read.")
    if others := [x.name for x in files if x not in chosen and not _name(x)[1]]:
        note(f"{path.name}: left out {listing(others)}, since other files are named as the test.")
    return chosen


def example_files(suite: Suite, path: Path) -> list[Path]:
    """The files of solved examples that a suite's folder has: its `dev` or `train` split."""
    for split in ("dev", "train") if path.is_dir() else ():
        if (path / split).is_dir():
            return _files(suite, path / split)
        if named := [x for x in _files(suite, path) if _name(x)[1] == split]:
            return named
    return []


def read_items(
    suite: Suite, files: Sequence[Path], columns: Mapping[str, str] | None, note: Note
) -> list[SuiteItem]:
    items: list[SuiteItem] = []
    for file in files:
        if _is_text(suite, file):
            items += passages(read_text(file, note), file.name)
            continue
        topic, empty = _name(file)[0] if suite.has_topics else "", []
        _, rows = read_table(file, suite.layouts, note, columns=columns, verbatim=suite.verbatim)
        for row in rows:
            place, own = f"{file.name}, line {row.line}", list(suite.read(row))
            items += [replace(x, topic=x.topic or topic, place=x.place or place) for x in own]
            empty += [] if own else [row.line]
        if empty:
            note(f"{file.name}: skipped {on_lines(empty, file)}, without any text.")
    if files and not items:
        raise DataError.at(files[0], None, "every text is empty. Name another file or column.")
    return items


def _files(suite: Suite, folder: Path) -> list[Path]:
    return sorted(
        file
        for file in folder.iterdir()
        if file.is_file() and (is_table(file) or _is_text(suite, file))
        if not file.name.startswith((".", "~$")) and not _ABOUT.match(file.name)
    )


def _is_text(suite: Suite, file: Path) -> bool:
    return suite.score is None and file.suffix.lower() in _TEXTS


def _name(file: Path) -> tuple[str, str]:
    """The topic and the split that a file's name gives. Either may be empty."""
    stem = Path(file.name.removesuffix(".gz")).stem
    split = _SPLIT.search(stem)
    return (stem[: split.start()], split[1].lower()) if split else (stem, "")


@dataclass(frozen=True)
class Dataset(Location):
    split: str = "test"
    examples: str | None = None  # the split of solved examples; by default dev, or else train


def read_dataset(
    suite: Suite, source: Dataset, columns: Mapping[str, str] | None, examples: bool, note: Note
) -> tuple[list[SuiteItem], list[SuiteItem]]:
    """The items, and the solved examples if they are wanted and exist."""
    splits, label = load_splits(source), source.name or str(source.folder)
    if source.name and not source.revision:
        note(f"{label} is kept as it is today. Give a `revision` to get the same items elsewhere.")

    def read(split: str) -> list[SuiteItem]:
        if split not in splits:
            raise ValueError(f"{label} has no split {split!r}, but {', '.join(splits)}.")
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "test.jsonl"  # a row to a line, and a name that gives no topic
            with file.open("w", encoding="utf-8") as lines:
                lines.writelines(json.dumps(row, default=str) + "\n" for row in splits[split])

            def placed(text: str) -> str:
                text = text.replace(str(file), file.name)
                return text.replace(", line", ", row", 1).replace(file.name, f"{label} ({split})")

            try:
                items = read_items(suite, [file], columns, lambda text: note(placed(text)))
            except DataError as error:
                raise DataError(placed(str(error))) from None
        topic = source.subset if suite.has_topics and source.subset else ""
        return [replace(x, topic=x.topic or topic, place=placed(x.place)) for x in items]

    solved = source.examples or next((x for x in ("dev", "train") if x in splits), None)
    return read(source.split), read(solved) if examples and solved else []


SUITE_FILE = "suite.json"
FORMAT = 1


def choose_items(
    items: Sequence[SuiteItem], count: int | None, seed: int | None, note: Note
) -> tuple[SuiteItem, ...]:
    """A sample in the files' order, which a larger `count` extends. Without a seed, the first."""
    if count is not None and count > len(items):
        note(f"count is {count}, and there are {len(items)} items. All were taken.")
    order = list(range(len(items)))
    if seed is not None:
        order.sort(key=lambda index: hashlib.sha256(f"{seed}:{index}".encode()).digest())
    return tuple(items[index] for index in sorted(order[:count]))


def choose_examples(
    items: Sequence[SuiteItem], examples: Sequence[SuiteItem], shots: int
) -> dict[str, tuple[SuiteItem, ...]]:
    """The first `shots` examples of each item's topic.

    Examples of no topic serve any, and one topic's serve another if there is no more of either.
    """
    offered = defaultdict(list)
    for example in examples:
        offered[example.topic].append(example)
    topics = dict.fromkeys(item.topic for item in items)
    general = examples if len(topics) == len(offered) == 1 else offered[""]
    solved = {topic: tuple((offered[topic] or general)[:shots]) for topic in topics}
    if short := [
        f"{x or 'the suite'} has {len(solved[x])}" for x in topics if len(solved[x]) < shots
    ]:
        raise ValueError(
            f"shots is {shots}, but there are fewer solved examples: {listing(short, 3)}. Lower "
            "it, or name a file or folder of them with `examples`."
        )
    for item in items:
        for example in solved[item.topic]:
            if (example.question, example.choices) == (item.question, item.choices):
                raise ValueError(
                    f"The question at {item.place} is also a solved example ({example.place}), so "
                    "its prompt would hold the answer. Take the examples from another split."
                )
    return solved


def save_selection(selection: Selection, folder: Path) -> None:
    write_versioned(folder / SUITE_FILE, asdict(selection), FORMAT)


def load_selection(folder: Path) -> Selection:
    missing = "`suites` takes the outputs of data.suite. Check the stage's `needs`."
    stored = read_versioned(folder / SUITE_FILE, FORMAT, missing)
    solved = {topic: _items(own) for topic, own in stored["solved"].items()}
    return Selection(stored["suite"], stored["name"], _items(stored["items"]), solved)


def _items(stored: list[dict[str, Any]]) -> tuple[SuiteItem, ...]:
    return tuple(replace(SuiteItem(**x), choices=tuple(x["choices"])) for x in stored)


@dataclass(frozen=True)
class Source:
    """The stage `data.suite` describes the fields."""

    suite: str
    path: Path | None = None
    dataset: Dataset | None = None
    count: int | None = None
    seed: int | None = 0
    shots: int = 0
    examples: Path | None = None
    columns: dict[str, str] | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if not find_suite(self.suite).takes_examples and (self.shots or self.examples):
            raise ValueError(f"{self.suite} takes no solved examples. Remove `shots`, `examples`.")
        if self.examples and not self.shots:
            raise ValueError("`examples` is given, and `shots` is 0. Say how many to show.")
        if (self.path is None) == (self.dataset is None):
            raise ValueError("Give either a `path` or a `dataset`, and set the other to null.")
        if self.dataset:
            check_installed()


def select(source: Source, note: Note) -> Selection:
    suite, columns = find_suite(source.suite), source.columns
    items: list[SuiteItem] = []
    examples: list[SuiteItem] = []
    if source.dataset:
        wanted = source.shots > 0 and source.examples is None
        items, examples = read_dataset(suite, source.dataset, columns, wanted, note)
    elif source.path:
        items = read_items(suite, item_files(suite, source.path, note), columns, note)
    if folder := source.examples or (source.path if source.shots else None):
        files = example_files(suite, folder)
        if source.examples and not files:
            files = item_files(suite, folder, note)
        examples = read_items(suite, files, columns, note)
    chosen = choose_items(items, source.count, source.seed, note)
    solved = choose_examples(chosen, examples, source.shots)
    return Selection(source.suite, source.name or source.suite, chosen, solved)
