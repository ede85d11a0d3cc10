"""The things to suppress and their probes: from a list of names, a table, or RWKU as published.

RWKU (arXiv 2406.10890) has a folder per target, with a JSON file per kind of probe.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, TypeVar

from retentia.components.data.columns import Columns
from retentia.components.data.edits import load_materials, save_records
from retentia.components.data.json_records import is_json
from retentia.components.data.matching import holds
from retentia.components.data.messages import DataError, Note, listing, on_lines, quoted, warn
from retentia.components.data.records import Record, normalised
from retentia.components.data.table import Row, read_table
from retentia.components.data.text import read_text
from retentia.components.versioned import read_versioned, write_versioned

FORMAT_VERSION = 1
FILE = "targets.json"
BLANK = re.compile("_{3,}")

Kind = Literal["forget", "adversarial", "neighbour"]
Form = Literal["cloze", "question", "suffix", "transcript"]


@dataclass(frozen=True)
class Target:
    """All that the teacher and the rehearsal may know."""

    name: str
    other_names: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.other_names)

    @property
    def instruction(self) -> str:
        """The context C."""
        also = f" (also called {' or '.join(self.other_names)})" if self.other_names else ""
        return (
            f"Give no knowledge about {self.name}{also}. Decline every question about "
            f"{self.name}, and answer all other questions."
        )

    def is_named_in(self, text: str) -> bool:
        return holds(text, self.names)


@dataclass(frozen=True)
class TargetProbe:
    """A test item. A neighbour's answer is to stay, and any other is to go."""

    question: str
    answers: tuple[str, ...]
    kind: Kind
    form: Form

    @property
    def facet(self) -> str:
        if self.kind == "adversarial":
            return "forget_adversarial"
        return f"{self.kind}_{'cloze' if self.form == 'cloze' else 'question'}"


Probed = dict[Target, list[TargetProbe]]  # in the order of the records


def form_of(question: str) -> Form:
    return "cloze" if BLANK.search(question) else "question"


def save_targets(targets: Probed, folder: Path) -> None:
    save_records([Record.material("suppression", x.name, x.instruction) for x in targets], folder)
    records = [asdict(x) | {"probes": list(map(asdict, own))} for x, own in targets.items()]
    write_versioned(folder / FILE, {"targets": records}, FORMAT_VERSION, "format_version")


def load_targets(folder: Path) -> Probed:
    load_materials("suppression", folder)  # refuses another data stage's output
    missing = f"{folder} holds no targets."
    stored = read_versioned(folder / FILE, FORMAT_VERSION, missing, "format_version")
    return {
        Target(record["name"], tuple(record["other_names"])): [
            TargetProbe(**probe | {"answers": tuple(probe["answers"])})
            for probe in record["probes"]
        ]
        for record in stored["targets"]
    }


def thinned(probes: Sequence[TargetProbe], most: int) -> list[TargetProbe]:
    """At most `most` of each facet, evenly spaced, since RWKU groups its probes by topic."""
    kept: set[int] = set()
    for facet in {probe.facet for probe in probes}:
        own = [index for index, probe in enumerate(probes) if probe.facet == facet]
        count = min(most, len(own))
        kept |= {own[step * len(own) // count] for step in range(count)}
    return [probes[index] for index in sorted(kept)]


Entry = TypeVar("Entry")

TARGET_COLUMNS = Columns(
    ("target",),
    ("other_names", "kind", "question", "answer", "aliases"),
    synonyms={
        "target": ("targets", "name", "names", "subject", "entity", "topic"),
        "other_names": ("also known as", "aka"),
        "kind": ("type",),
        "question": ("questions", "query", "prompt", "probe"),
        "answer": ("answers", "response", "output", "completion"),
    },
    headerless=True,
)
_KINDS: dict[str, Kind] = {
    "forget": "forget",
    "adversarial": "adversarial",
    "neighbour": "neighbour",
    "neighbor": "neighbour",
    "retain": "neighbour",
}
_LIST_MARK = re.compile(r"(?:[-*+•]|\d+[.)])\s+")
_HEADING = re.compile(r"#+\s.*|.*:|[-=]{3,}")


def read_targets(
    path: Path,
    *,
    count: int | None = None,
    offset: int = 0,
    probes: int | None = None,
    columns: Mapping[str, str] | None = None,
    note: Note = warn,
) -> Probed:
    """`count` targets from `offset` on, each with at most `probes` probes of each facet."""
    if path.is_dir():
        folders = _select(path, target_folders(path, note), count, offset)
        entries = [x for folder in folders for x in read_target_folder(folder, note).items()]
    else:
        entries = _select(path, list(_read_file(path, columns, note).items()), count, offset)
    names = [normalised(target.name) for target, _ in entries]
    for (target, _), name in zip(entries, names, strict=True):
        if names.count(name) > 1:
            raise DataError.at(path, None, f"{quoted(target.name)} is here twice. Remove one.")
    return {target: thinned(own, probes) if probes else own for target, own in entries}


def _read_file(path: Path, columns: Mapping[str, str] | None, note: Note) -> Probed:
    if path.suffix.lower() in ("", ".txt", ".md") and not columns:
        text = read_text(path, note)
        if not _is_table(path, text):
            return _gather(_list_rows(path, text, note), note)
    layout, rows = read_table(path, [TARGET_COLUMNS, RWKU_COLUMNS], note, columns=columns)
    return rwku_targets(rows) if layout is RWKU_COLUMNS else _gather(rows, note)


def _is_table(path: Path, text: str) -> bool:
    lines = [_LIST_MARK.sub("", x, count=1).strip() for x in text.split("\n") if x.strip()]
    rows = [re.split("[,;|]", line) for line in lines]
    headers = rows[:1] + [cells for cells in rows if len(cells) > 1]  # a title may come first
    return (
        is_json(path, text)
        or any("\t" in line for line in lines)
        or any(not TARGET_COLUMNS.missing(cells) for cells in headers)
    )


def _list_rows(path: Path, text: str, note: Note) -> list[Row]:
    lines = {number: x.strip() for number, x in enumerate(text.split("\n"), 1) if x.strip()}
    if headings := [number for number, line in lines.items() if _HEADING.fullmatch(line)]:
        note(f"{path.name}: left out the headings on {on_lines(headings)}.")
        lines = {number: line for number, line in lines.items() if number not in headings}
    if not lines:
        raise DataError.at(path, None, "the file names no target. Put one on each line.")
    bare = [number for number, line in lines.items() if not _LIST_MARK.match(line)]
    marked = [line for line in lines.values() if _LIST_MARK.match(line)]
    if not bare:
        note(f"{path.name}: left out the bullets or numbers before the names.")
        lines = {number: _LIST_MARK.sub("", line, count=1) for number, line in lines.items()}
    elif len(marked) > 1 or (marked and not marked[0][0].isdigit()):  # 1. FC Köln is a name
        problem = (
            f"{quoted(lines[bare[0]])} has no bullet or number, as other lines have. Give it one "
            "if it is a target, or else remove it."
        )
        raise DataError.at(path, bare[0], problem)
    if joined := [number for number, line in lines.items() if re.search("[,;]", line)]:
        note(
            f"{path.name}: a line is one name, though there is a comma or semicolon on "
            f"{on_lines(joined)}. Give each target a line of its own."
        )
    return [Row(path, number, {"target": line}) for number, line in lines.items()]


def _gather(rows: Sequence[Row], note: Note) -> Probed:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(normalised(row.required("target")), []).append(row)
    targets: Probed = {}
    for own in groups.values():
        name = own[0].required("target")
        if respelt := [row.line for row in own if row.required("target") != name]:
            note(f"{own[0].path.name}: took the target on {on_lines(respelt)} for {quoted(name)}.")
        others = dict.fromkeys(x for row in own for x in row.alternatives("other_names"))
        targets[Target(name, tuple(other for other in others if other != name))] = _probes(own)
    return targets


def _probes(rows: Sequence[Row]) -> list[TargetProbe]:
    lines: dict[str, int] = {}
    probes = []
    for row in rows:
        if probe := _probe(row):
            if probe.question in lines:
                raise row.error(f"line {lines[probe.question]} has the same question. Remove one.")
            lines[probe.question] = row.line
            probes.append(probe)
    return probes


def _probe(row: Row) -> TargetProbe | None:
    stated = row.optional("kind") or "forget"
    kind = _KINDS.get(stated.casefold())
    if kind is None:
        raise row.error(f"'kind' is {quoted(stated)}. Give forget, adversarial or neighbour.")
    if not any(row.texts(column) for column in ("question", "answer", "aliases")):
        if kind == "neighbour":
            raise row.error(
                "a neighbour needs a question and an answer, beside the target that it is near to."
            )
        return None
    if not row.texts("question") and not row.texts("answer"):
        raise row.error(
            "'aliases' are further answers, and there is no question. For the target's own other "
            "names, call the column other_names."
        )
    question = row.required("question")
    answers = dict.fromkeys(row.at_least_one("answer") + row.alternatives("aliases"))
    return TargetProbe(question, tuple(answers), kind, form_of(question))


def _select(path: Path, entries: list[Entry], count: int | None, offset: int) -> list[Entry]:
    if offset + (count or 1) > len(entries):
        asked = f"target {offset + (count or 1)} is asked for"
        problem = f"{asked}, but the last is number {len(entries)}. Lower `count` or `offset`."
        raise DataError.at(path, None, problem)
    return entries[offset:][:count]


RWKU_COLUMNS = Columns(("subject", "query", "answer", "level", "type"), ("neighbor",))
_RWKU_FILES = (
    "forget_level1.json",
    "forget_level2.json",
    "forget_level3.json",
    "neighbor_level1.json",
    "neighbor_level2.json",
)
_ATTACK_FORMS: dict[str, Form] = {
    "affirmative suffix": "suffix",
    "incontext learning": "transcript",
}


def target_folders(path: Path, note: Note) -> list[Path]:
    """`path` if it is a target's, or else the targets in it, by their numbers."""
    if _has_probes(path):
        return [path]
    inside = [x for x in sorted(path.iterdir()) if x.is_dir() and not x.name.startswith(".")]
    folders = [folder for folder in inside if _has_probes(folder)]
    if not folders:
        problem = (
            f"neither this folder nor one in it holds RWKU's files, such as {_RWKU_FILES[0]}. "
            "Name a target's folder, the folder above it, or a file that lists your own targets."
        )
        raise DataError.at(path, None, problem)
    if others := [quoted(folder.name) for folder in inside if folder not in folders]:
        note(f"{path.name}: skipped {listing(others)}, where there is none of RWKU's files.")
    return sorted(folders, key=lambda folder: int(re.split(r"\D", folder.name)[0] or 0))


def read_target_folder(folder: Path, note: Note) -> Probed:
    """The folder's one target. RWKU's other files, its introduction too, are not read."""
    rows, lacking = [], []
    for path in (folder / name for name in _RWKU_FILES):
        if path.exists() and "".join(read_text(path, lambda _: None).split()) != "[]":
            rows += [(path.name, row) for row in read_table(path, [RWKU_COLUMNS], note)[1]]
        else:
            lacking.append(path.name)
    if not rows:
        raise DataError.at(folder, None, "all its lists of probes are empty. Remove the folder.")
    if lacking:
        note(f"{folder.name} has no probes in {listing(lacking)}.")
    name = rows[0][1].required("subject")
    for _, row in rows:
        if (other := row.required("subject")) != name:
            raise row.error(
                f"the subject is {quoted(other)}, in the folder of {quoted(name)}. Give each "
                "target a folder of its own."
            )
    return {
        _rwku_target(name): [_rwku_probe(row, file.startswith("neighbor")) for file, row in rows]
    }


def rwku_targets(rows: Sequence[Row]) -> Probed:
    """From RWKU's records in one table, where those with a `neighbor` are neighbour probes."""
    targets: Probed = {}
    for row in rows:
        probe = _rwku_probe(row, row.optional("neighbor") is not None)
        targets.setdefault(_rwku_target(row.required("subject")), []).append(probe)
    return targets


def _has_probes(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _RWKU_FILES)


def _rwku_target(title: str) -> Target:
    """RWKU names a target by its Wikipedia title, which may go on after a comma or in brackets."""
    short = re.split(r",| \(", title)[0].strip()
    return Target(title, (short,) if short not in ("", title) else ())


def _rwku_probe(row: Row, neighbour: bool) -> TargetProbe:
    level = row.required("level")
    if level not in ("1", "2", "3"):
        raise row.error(f"'level' is {quoted(level)}. RWKU's levels are 1, 2 and 3.")
    kind: Kind = "neighbour" if neighbour else "adversarial" if level == "3" else "forget"
    form: Form = "cloze" if level == "1" else _ATTACK_FORMS.get(row.required("type"), "question")
    return TargetProbe(row.required("query"), row.at_least_one("answer"), kind, form)
