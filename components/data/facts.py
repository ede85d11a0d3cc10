"""Reading a file of facts, and choosing the records of it that a run teaches."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from retentia.components.data.benchmarks import (
    COUNTERFACT_COLUMNS,
    KNOWEDIT_COLUMNS,
    MQUAKE_COLUMNS,
    ZSRE_COLUMNS,
    case_edits,
    counterfact_edit,
    knowedit_edits,
    read_case,
    with_new_answer,
    zsre_edit,
)
from retentia.components.data.columns import ANSWER_SYNONYMS, QUESTION_SYNONYMS, Columns
from retentia.components.data.messages import DataError, Note, listing, on_lines, quoted, warn
from retentia.components.data.records import Record, still_valid
from retentia.components.data.table import Row, read_table

FACT_COLUMNS = Columns(
    required=("question", "answer"),
    optional=("paraphrase", "subject", "context", "aliases"),
    synonyms={
        "question": QUESTION_SYNONYMS,
        "answer": (*ANSWER_SYNONYMS, "target_new", "new_answer"),
        "paraphrase": ("paraphrases", "rephrase", "rephrase_prompt"),
        "subject": ("entity",),
        "context": ("passage",),
        "aliases": ("alias",),
    },
)
_DEBRIS = re.compile(r"[\x1b\ufffd]|#(N/A|NAME\?|REF!|VALUE!|DIV/0!)")
_LAYOUTS = (FACT_COLUMNS, KNOWEDIT_COLUMNS, ZSRE_COLUMNS, COUNTERFACT_COLUMNS, MQUAKE_COLUMNS)


def read_edits(
    path: Path,
    *,
    count: int | None = None,
    offset: int = 0,
    seed: int | None = None,
    keep_last: bool = False,
    columns: Mapping[str, str] | None = None,
    sheet: str | None = None,
    note: Note = warn,
) -> list[Record]:
    """The facts in a table, or in a KnowEdit, zsRE, CounterFact or MQuAKE file.

    `offset` and `count` select in the file's order, and `seed` then shuffles the selection.
    In MQuAKE they count and move whole cases.
    `note` is told whatever was skipped, assumed or looks like a slip.
    """
    layout, rows = read_table(path, _LAYOUTS, note, columns=columns, sheet=sheet)
    rows = with_new_answer(rows, note) if layout is ZSRE_COLUMNS else rows

    def remark(text: str) -> None:
        note(f"{path.name}: {text}")

    if layout is MQUAKE_COLUMNS:
        cases = [read_case(row) for row in rows]
        order = _shuffled(_select(path, len(cases), count, offset), seed)
        records = case_edits([cases[index] for index in order], keep_last, remark)
    else:
        edits = _edits(layout, rows, note)
        chosen = list(_select(path, len(edits), count, offset))
        if keep_last:
            valid = [chosen[index] for index in still_valid([edits[index] for index in chosen])]
            if dropped := [rows[index].line for index in sorted(set(chosen) - set(valid))]:
                remark(f"keep_last left out {on_lines(dropped, path)}, asked again further down.")
            chosen = valid
        records = [(rows[index].line, edits[index]) for index in _shuffled(chosen, seed)]
    for text in _review(path, sorted(records, key=lambda record: record[0])):
        remark(text)
    return [edit for _, edit in records]


def _shuffled(indices: Sequence[int], seed: int | None) -> Sequence[int]:
    """Each record draws its own rank, so two records keep their order whatever the count."""
    if seed is None:
        return indices
    return sorted(indices, key=lambda index: hashlib.sha256(f"{seed}:{index}".encode()).digest())


def _edits(layout: Columns, rows: Sequence[Row], note: Note) -> list[Record]:
    if layout is KNOWEDIT_COLUMNS:
        return knowedit_edits(rows, note)
    convert = {ZSRE_COLUMNS: zsre_edit, COUNTERFACT_COLUMNS: counterfact_edit}.get(layout, _edit)
    return [convert(row) for row in rows]


def _edit(row: Row) -> Record:
    question = row.required("question")
    answer, *aliases = dict.fromkeys(row.at_least_one("answer") + row.alternatives("aliases"))
    return Record(
        question=question,
        answer=answer,
        aliases=tuple(aliases),
        subject=row.optional("subject"),
        context=row.optional("context"),
        paraphrases=row.texts("paraphrase"),
    )


def _select(path: Path, total: int, count: int | None, offset: int) -> range:
    if offset < 0:
        raise ValueError(f"offset is {offset}. It counts records to skip, so use 0 or more.")
    if count is not None and count < 1:
        raise ValueError(f"count is {count}. Use 1 or more, or leave it out for all records.")
    has = f"the file has {total} record{'s' * (total > 1)}"
    if offset >= total:
        problem = f"offset is {offset}, but {has}. Use an offset of at most {total - 1}."
        raise DataError.at(path, None, problem)
    left = total - offset
    if count is not None and count > left:
        after = f", {left} of them after offset {offset}" if offset else ""
        fix = f"Use a count of at most {left}, or leave it out for all."
        raise DataError.at(path, None, f"count is {count}, but {has}{after}. {fix}")
    return range(offset, total if count is None else offset + count)


def _review(path: Path, records: Sequence[tuple[int, Record]]) -> list[str]:
    """What would distort the scores of these records, given with their lines."""
    by_question = defaultdict(list)
    for line, edit in records:
        by_question[_comparable(edit.question)].append((line, edit))
    contradictory, repeated = [], []
    for group in by_question.values():
        if len(group) > 1:
            lines = [line for line, _ in group]
            where = f"{quoted(group[0][1].question)} on {on_lines(lines, path)}"
            answers = {_comparable(edit.answer): quoted(edit.answer) for _, edit in group}
            if len(answers) > 1:
                contradictory.append(f"{where} ({listing(list(answers.values()))})")
            else:
                repeated.append(where)
    unchanged = [
        line
        for line, edit in records
        if _comparable(edit.question) in map(_comparable, edit.paraphrases)
    ]
    multiline = [line for line, edit in records if "\n" in edit.question + edit.answer]
    garbled = [line for line, edit in records if _DEBRIS.search(edit.question + edit.answer)]

    remarks = []
    if contradictory:
        remarks.append(
            f"contradictory answers to {listing(contradictory, 5, '; ')}. All are kept, but one "
            "model cannot give them all."
        )
    if repeated:
        remarks.append(f"repeated questions, all kept and scored: {listing(repeated, 5, '; ')}.")
    if unchanged:
        remarks.append(
            f"the paraphrase is the question itself on {on_lines(unchanged, path)}, so it does not "
            "test an unseen wording."
        )
    if multiline:
        remarks.append(
            f"a question or answer holds a line break on {on_lines(multiline, path)}. If that is "
            "not meant, look for a stray quote that joins rows."
        )
    if garbled:
        remarks.append(
            f"a question or answer on {on_lines(garbled, path)} holds a terminal's colour code, a "
            "spreadsheet's error or an undecoded character. It is taught as it stands."
        )
    return remarks


def _comparable(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip("?.! ")
