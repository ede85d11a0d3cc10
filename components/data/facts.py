"""Reading a file of facts, and choosing the records of it that a run teaches."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from retentia.components.data import benchmarks
from retentia.components.data.chats import CHAT_COLUMNS, saved_chats
from retentia.components.data.columns import ANSWER_SYNONYMS, QUESTION_SYNONYMS, Columns
from retentia.components.data.messages import DataError, Note, listing, on_lines, quoted, warn
from retentia.components.data.probes import WITH_INPUT, answerable, row_probe
from retentia.components.data.records import Probe, Record, normalised, still_valid
from retentia.components.data.table import Row, read_table

FACT_COLUMNS = Columns(
    required=("question", "answer"),
    optional=("paraphrase", "subject", "context", "aliases", *benchmarks.FLAT_PROBES),
    synonyms={
        "question": QUESTION_SYNONYMS,
        "answer": (*ANSWER_SYNONYMS, "target_new", "new_answer", "ans"),
        "paraphrase": ("paraphrases", "rephrase", "rephrase_prompt"),
        "subject": ("entity",),
        "context": ("passage",),
        "aliases": ("alias",),
        **benchmarks.FLAT_SYNONYMS,
    },
    label="a table of facts",
    alone="context",
)
LONGEST_STATEMENT = 120  # words
_THINKING = re.compile(r"(?s)\A<(think(?:ing)?)>.*?</\1>\s*(?=\S)")
_DEBRIS = re.compile(r"[\x1b\ufffd]|#(N/A|NAME\?|REF!|VALUE!|DIV/0!)")
_LAYOUTS = (
    replace(
        FACT_COLUMNS,
        optional=("input", *FACT_COLUMNS.optional),
        synonyms={**FACT_COLUMNS.synonyms, **WITH_INPUT},
    ),
    FACT_COLUMNS,
    benchmarks.KNOWEDIT_COLUMNS,
    benchmarks.ZSRE_COLUMNS,
    benchmarks.WIKIBIGEDIT_COLUMNS,
    benchmarks.COUNTERFACT_COLUMNS,
    benchmarks.MQUAKE_COLUMNS,
    CHAT_COLUMNS,
)


def read_edits(
    path: Path,
    *,
    count: int | None = None,
    offset: int = 0,
    seed: int | None = None,
    keep_last: bool = False,
    columns: Mapping[str, str] | None = None,
    sheet: str | None = None,
    unlike: Path | None = None,
    written: Callable[[Record], Sequence[Record]] | None = None,
    note: Note = warn,
) -> list[Record]:
    """The facts in a table, a file of chats, or the file of a benchmark such as SQuAD or KnowEdit.

    `offset` and `count` select in the file's order, and `seed` then shuffles the selection.
    In MQuAKE they count and move whole cases. They do not count records that share a subject or a
    question with one in the file `unlike`.
    `written` gives the facts that take a statement's place. Without it, statements are refused.
    `note` is told whatever was skipped, assumed or looks like a slip.
    """
    layout, rows = _as_chats(*read_table(path, _LAYOUTS, note, columns=columns, sheet=sheet))

    def remark(text: str) -> None:
        note(f"{path.name}: {text}")

    def ordered(places: Sequence[int], lines: list[int], valid: list[int], why: str) -> list[int]:
        """`keep_last` goes by the file's order, so it comes before the shuffle.

        Each place in the file draws its own rank, so two keep their order whatever the count.
        """
        kept = valid if keep_last else list(range(len(places)))
        if dropped := [lines[at] for at in sorted(set(range(len(places))) - set(kept))]:
            remark(f"keep_last left out {on_lines(dropped, path)}, {why} further down.")
        if seed is None:
            return kept
        return sorted(kept, key=lambda at: hashlib.sha256(f"{seed}:{places[at]}".encode()).digest())

    if layout is benchmarks.MQUAKE_COLUMNS:
        if unlike:
            raise DataError.at(path, None, "`unlike` takes no cases of MQuAKE. Remove that option.")
        cases = [benchmarks.read_case(row) for row in rows]
        chosen = _select(path, len(cases), count, offset)
        cases = cases[chosen.start : chosen.stop]
        valid = benchmarks.uncontradicted(cases)
        order = ordered(chosen, [case.line for case in cases], valid, "contradicted")
        records = benchmarks.case_edits([cases[index] for index in order], remark)
    else:
        edits = _exchanges(rows, note) if layout is CHAT_COLUMNS else _edits(layout, rows, note)
        edits = _unlike(edits, unlike, remark) if unlike else edits
        chosen = _select(path, len(edits), count, offset)
        facts = [(i, x) for i in chosen for x in _facts(path, *edits[i], written)]
        if not facts:
            problem = "no statement gave a question. Reword them, or add `question` and `answer`."
            raise DataError.at(path, None, problem)
        valid = still_valid([fact for _, fact in facts])
        order = ordered(
            [i for i, _ in facts], [edits[i][0] for i, _ in facts], valid, "asked again"
        )
        records = [(edits[facts[at][0]][0], facts[at][1]) for at in order]
    if "requested_rewrite" in layout.required:
        benchmarks.note_rewrite_keys(rows, note)
    for text in _review(path, sorted(records, key=lambda record: record[0])):
        remark(text)
    return [edit for _, edit in records]


def read_statements(
    path: Path,
    *,
    count: int | None = None,
    offset: int = 0,
    columns: Mapping[str, str] | None = None,
    sheet: str | None = None,
) -> list[tuple[int, Record]]:
    """The selected records that have only a context, each with its line and without its tests."""

    def read(most: int | None) -> tuple[Columns, list[Row]]:
        return _as_chats(
            *read_table(path, _LAYOUTS, lambda _: None, columns=columns, sheet=sheet, most=most)
        )

    if not (layout := read(1)[0]).alone:
        return []
    edits = _edits(layout, read(None)[1], lambda _: None)
    chosen = (edits[index] for index in _select(path, len(edits), count, offset))
    return [(line, edit.without_tests()) for line, edit in chosen if not edit.question]


def _unlike(edits: list[tuple[int, Record]], other: Path, note: Note) -> list[tuple[int, Record]]:
    def marks(record: Record) -> set[str]:
        return {normalised(text) for text in (record.question, record.subject) if text}

    taken = {mark for record in read_edits(other, note=lambda _: None) for mark in marks(record)}
    kept = [edit for edit in edits if taken.isdisjoint(marks(edit[1]))]
    note(f"left out {len(edits) - len(kept)} records with a subject or question of {other.name}.")
    return kept


def _as_chats(layout: Columns, rows: list[Row]) -> tuple[Columns, list[Row]]:
    """TRL's prompts and completions may be lists of messages."""
    first = rows[0].cells.get("question")
    if not (isinstance(first, list) and first and isinstance(first[0], dict)):
        return layout, rows
    cells = (
        {"instruction": x.cells.get("question"), "output": x.cells.get("answer")} for x in rows
    )
    return CHAT_COLUMNS, list(map(Row.inner, rows, cells))


def _facts(
    path: Path, line: int, edit: Record, written: Callable[[Record], Sequence[Record]] | None
) -> list[Record]:
    """A statement's probes go to the last of its facts, so that a sequence has them all by then."""
    if edit.question:
        return [edit]
    try:
        facts = list(written(edit.without_tests())) if written else None
    except KeyError:
        facts = None
    if facts is None:
        problem = (
            "no questions were written for this statement. Under `needs`, give data.edits "
            "`statements`: a stage of data.statements with the same path, count and offset."
        )
        raise DataError.at(path, line, problem)
    probed = [replace(x, portability=edit.portability, locality=edit.locality) for x in facts[-1:]]
    return facts[:-1] + probed


def _edits(layout: Columns, rows: Sequence[Row], note: Note) -> list[tuple[int, Record]]:
    choose, convert = {
        benchmarks.KNOWEDIT_COLUMNS: (None, benchmarks.knowedit_edit),
        benchmarks.ZSRE_COLUMNS: (benchmarks.zsre_rows, benchmarks.zsre_edit),
        benchmarks.WIKIBIGEDIT_COLUMNS: (benchmarks.wikibigedit_rows, benchmarks.wikibigedit_edit),
        benchmarks.COUNTERFACT_COLUMNS: (None, benchmarks.counterfact_edit),
    }.get(layout, (answerable, _edit))
    rows = choose(rows, note) if choose else rows
    edits = benchmarks.with_whole_probes(rows, [convert(row) for row in rows], note)
    return [(row.line, edit) for row, edit in zip(rows, edits, strict=True)]


def _edit(row: Row) -> Record:
    asked = any(row.texts(x) for x in ("question", "input", "answer", "aliases", "paraphrase"))
    is_statement = not asked and row.optional("context")
    if is_statement and len(row.required("context").split()) > LONGEST_STATEMENT:
        raise row.error(
            f"the statement has over {LONGEST_STATEMENT} words. Give each sentence a line of its "
            "own, or teach the text with teach-document."
        )
    if is_statement and row.required("context").endswith("?"):
        raise row.error("this is a question without an answer. Add one, or write a statement.")
    probe = Probe("", ("",)) if is_statement else row_probe(row)
    return Record(
        question=probe.question,
        answer=probe.answers[0],
        aliases=probe.answers[1:],
        subject=row.optional("subject"),
        context=row.optional("context"),
        paraphrases=row.texts("paraphrase"),
        portability=benchmarks.facet_probes(row, "portability"),
        locality=benchmarks.facet_probes(row, "locality"),
    )


def _exchanges(rows: Sequence[Row], note: Note) -> list[tuple[int, Record]]:
    """A fact for each turn of the user's that the assistant answers."""
    edits = []
    remarks: dict[str, list[int]] = defaultdict(list)
    for chat in saved_chats(rows, note):
        spoken = [message for message in chat.messages if message.role != "system"]
        runs = groupby(spoken, key=lambda message: message.role)
        turns = ["\n\n".join(message.content for message in run) for _, run in runs]
        replies = [_THINKING.sub("", reply) for reply in turns[1::2]]
        edits += [(chat.line, Record(*pair)) for pair in zip(turns[::2], replies, strict=False)]
        for remark, applies in (
            ("left out the system message", len(spoken) < len(chat.messages)),
            ("left out the reasoning before a reply", replies != turns[1::2]),
            ("left out the last turn, which has no reply,", len(turns) % 2),
            ("each exchange is a fact, and is asked without the earlier ones,", len(turns) > 3),
        ):
            remarks[remark] += [chat.line] * applies
    for remark, lines in remarks.items():
        if lines:
            note(f"{rows[0].path.name}: {remark} on {on_lines(lines, rows[0].path)}.")
    return edits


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
