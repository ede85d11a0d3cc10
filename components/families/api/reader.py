"""Packages to teach: each a folder with its documentation, its source and its test tasks."""

import ast
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from retentia.components.data.columns import Columns
from retentia.components.data.edits import load_materials, save_records
from retentia.components.data.messages import DataError, Note, listing
from retentia.components.data.records import Record
from retentia.components.data.table import Row, read_table
from retentia.components.data.text import read_text
from retentia.components.versioned import read_versioned, write_versioned

COLUMNS = Columns(
    ("task", "test"),
    ("solution",),
    synonyms={
        "task": ("question", "prompt", "instruction"),
        "test": ("tests",),
        "solution": ("reference", "canonical_solution"),
    },
)


@dataclass(frozen=True)
class Problem:
    task: str
    test: str  # Python that runs after a solution, with its names and with `printed`
    solution: str  # a reference; may be empty
    place: str  # names it in errors


def read_problems(
    path: Path, note: Note, columns: Mapping[str, str] | None = None, owner: str | None = None
) -> tuple[Problem, ...]:
    """`owner` is the package that the tasks are about."""
    _, rows = read_table(path, [COLUMNS], note, columns=columns)
    lines: dict[str, int] = {}
    problems = []
    for number, row in enumerate(rows, 1):
        task = row.required("task")
        if task in lines:
            raise row.error(f"line {lines[task]} has the same task. Remove one, or reword it.")
        lines[task] = row.line
        test = _code(row, "test", "\n".join(row.at_least_one("test")))
        solution = _code(row, "solution", row.optional("solution") or "")
        place = f"Task {number} of {owner}" if owner else f"Plain task {number}"
        problems.append(Problem(task, test, solution, place))
    return tuple(problems)


def _code(row: Row, column: str, code: str) -> str:
    try:
        ast.parse(code)
    except SyntaxError as error:
        raise row.error(
            f"{column!r} is not Python ({error.msg}, on line {error.lineno} of the cell). "
            "Correct it, and use straight quotes."
        ) from None
    return code


PACKAGES_FILE = "packages.json"
FORMAT = 1
MAX_BYTES = 2**24  # of a package's source, which is copied for every program that runs

_PAGES = {".md", ".markdown", ".txt", ".rst"}
_NOT_SOURCE = {"setup", "conftest", "noxfile", "test", "tests", "docs", "examples"}


@dataclass(frozen=True)
class Package:
    name: str  # as it is imported
    documentation: str
    source: dict[str, str]  # texts by path, relative to the import path


Tested = tuple[Package, tuple[Problem, ...]]


def read_packages(path: Path, note: Note, columns: Mapping[str, str] | None = None) -> list[Tested]:
    """The package in the folder `path`, or those in its folders, by name."""
    if not path.is_dir():
        raise DataError.at(path, None, "this is not a folder. Name the package's folder.")
    is_one = _task_files(path) or _modules(path)
    folders = [path] if is_one else [x for x in _entries(path) if x.is_dir()]
    if not folders:
        raise DataError.at(path, None, "there is no package here. Add its source and README.md.")
    found: dict[str, Tested] = {}
    for folder in folders:
        name, source = _source(folder, note)
        if name.casefold() in found:
            raise DataError.at(folder, None, f"another folder holds {name} too. Remove one.")
        tables = _task_files(folder)
        if len(tables) > 1:
            names = listing([table.name for table in tables])
            raise DataError.at(folder, None, f"there are several task files ({names}). Keep one.")
        problems = read_problems(tables[0], note, columns, name) if tables else ()
        if not problems:
            note(f"{name} has no tasks.csv, so it is taught but not scored.")
        found[name.casefold()] = Package(name, _documentation(folder, note), source), problems
    return list(found.values())


def save_packages(packages: Sequence[Tested], folder: Path) -> None:
    """An editor reads the documentation only."""
    save_records([Record.material("api", x.name, x.documentation) for x, _ in packages], folder)
    rows = [{"source": x.source, "problems": list(map(asdict, own))} for x, own in packages]
    write_versioned(folder / PACKAGES_FILE, {"packages": rows}, FORMAT)


def load_packages(folder: Path) -> list[Tested]:
    materials = load_materials("api", folder)
    stored = read_versioned(folder / PACKAGES_FILE, FORMAT, f"{folder} holds no packages.")
    return [
        (Package(x.title, x.text, row["source"]), tuple(Problem(**y) for y in row["problems"]))
        for x, row in zip(materials, stored["packages"], strict=True)
    ]


def _entries(folder: Path) -> list[Path]:
    return sorted(x for x in folder.glob("*") if not x.name.startswith((".", "__pycache__")))


def _files(path: Path) -> list[Path]:
    return [path] if path.is_file() else [x for entry in _entries(path) for x in _files(entry)]


def _task_files(folder: Path) -> list[Path]:
    named = [x for x in _entries(folder) if x.name.lower().startswith("tasks.") and x.is_file()]
    return [x for x in named if x.suffix != ".py"]


def _modules(folder: Path) -> list[Path]:
    return [
        entry
        for entry in _entries(folder / "src") or _entries(folder)
        if entry.suffix == ".py" or (entry / "__init__.py").is_file()
        if entry.stem not in _NOT_SOURCE and not entry.name.startswith("test_")
    ]


def _source(folder: Path, note: Note) -> tuple[str, dict[str, str]]:
    modules = _modules(folder)
    if len(modules) != 1:
        found = listing([module.name for module in modules]) or "none"
        problem = (
            f"a package needs one NAME.py, or one folder NAME with __init__.py (found {found})"
        )
        raise DataError.at(folder, None, f"{problem}. It may lie in src/.")
    [module] = modules
    name, files = module.stem, _files(module)
    if name == "__init__":
        raise DataError.at(folder, None, "this is the source. Name the folder that holds it.")
    if not name.isidentifier() or name in {*sys.stdlib_module_names, "program"}:
        raise DataError.at(module, None, f"`import {name}` would not find this. Rename it.")
    if sum(file.stat().st_size for file in files) > MAX_BYTES:
        raise DataError.at(module, None, f"this is over {MAX_BYTES // 2**20} MiB. Leave data out.")
    return name, {x.relative_to(module.parent).as_posix(): _text(x, note) for x in files}


def _text(file: Path, note: Note) -> str:
    text = read_text(file, note) if file.read_bytes().strip() else ""
    try:
        ast.parse(text if file.suffix == ".py" else "")
    except SyntaxError as error:
        problem = f"this is not Python ({error.msg}). Correct it."
        raise DataError.at(file, error.lineno, problem) from None
    return text


def _documentation(folder: Path, note: Note) -> str:
    files = [x for x in _entries(folder) if x.stem.lower() in ("readme", "docs") and x.is_file()]
    files += _files(folder / "docs")
    if skipped := [x.name for x in files if x.suffix.lower() not in _PAGES]:
        note(f"Only Markdown, reST and text count as documentation, and not {listing(skipped)}.")
    if pages := [read_text(x, note).strip() for x in files if x.suffix.lower() in _PAGES]:
        return "\n\n".join(pages)
    raise DataError.at(folder, None, "there is no documentation. Add README.md, or docs/*.md.")
