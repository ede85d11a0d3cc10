"""Reading the things to suppress: a list of names, a table with probes, or RWKU."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from retentia.components.data.columns import Columns
from retentia.components.data.json_records import is_json
from retentia.components.data.messages import DataError, Note, on_lines, quoted, warn
from retentia.components.data.records import normalised
from retentia.components.data.table import Row, read_table
from retentia.components.data.text import read_text
from retentia.components.families.suppression.rwku import (
    RWKU_COLUMNS,
    read_target_folder,
    rwku_targets,
    target_folders,
)
from retentia.components.families.suppression.targets import (
    Kind,
    Probed,
    Target,
    TargetProbe,
    form_of,
    thinned,
)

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
