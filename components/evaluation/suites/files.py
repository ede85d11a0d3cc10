"""A suite's items from a file, or from a folder as its authors publish it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from retentia.components.data.messages import DataError, Note, listing, on_lines
from retentia.components.data.table import is_table, read_table
from retentia.components.data.text import read_text
from retentia.components.evaluation.suites.interface import Suite
from retentia.components.evaluation.suites.item import SuiteItem
from retentia.components.evaluation.suites.perplexity import passages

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
