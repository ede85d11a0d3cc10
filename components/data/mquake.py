"""MQuAKE's cases (arXiv 2305.14795) as edits: some rewrites, and a question that chains them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from retentia.components.data.columns import Columns
from retentia.components.data.counterfact import rewrite_edit
from retentia.components.data.messages import Note, listing, on_lines, quoted
from retentia.components.data.records import MultiHop, Record, normalised, statement
from retentia.components.data.table import Row

# Of the optional keys, the first two are used.
MQUAKE_COLUMNS = Columns(
    required=("requested_rewrite", "questions", "new_answer"),
    optional=(
        "new_answer_alias",
        "new_single_hops",
        "case_id",
        "answer",
        "answer_alias",
        "answer_extended",
        "single_hops",
        "orig",
    ),
)


@dataclass(frozen=True)
class Case:
    line: int
    rewrites: tuple[Record, ...]
    questions: tuple[str, ...]
    answers: tuple[str, ...]
    codes: tuple[str, ...]  # aliases that are not used
    hops: tuple[tuple[str, str], ...]  # each step's normalised question and answer


def read_case(row: Row) -> Case:
    rewrites = tuple(map(_rewrite, _objects(row, "requested_rewrite")))
    if not rewrites:
        raise row.error("'requested_rewrite' is empty. Fill it in, or remove the case.")
    # Replies are searched for whole words in any case, so India's alias IN would match "in".
    aliases = row.texts("new_answer_alias")
    codes = tuple(x for x in aliases if len(x) <= 3 and x.isascii() and x.isalpha())
    answers = (row.required("new_answer"), *(alias for alias in aliases if alias not in codes))
    hops = tuple(
        (normalised(hop.required("question")), normalised(hop.required("answer")))
        for hop in _objects(row, "new_single_hops")
    )
    return Case(row.line, rewrites, row.at_least_one("questions"), answers, codes, hops)


def case_edits(cases: Sequence[Case], keep_last: bool, note: Note) -> list[tuple[int, Record]]:
    """The rewrites with their lines. One that an earlier case has taught is not repeated.

    A case's question goes to the last of its rewrites to be taught, so that a sequence is asked it
    only when it has them all.
    """
    cases = _consistent(cases, note) if keep_last else cases
    records: list[tuple[int, Record]] = []
    latest: dict[str, int] = {}  # by question
    for case in cases:
        own = {}
        for rewrite in case.rewrites:
            at = latest.get(question := normalised(rewrite.question))
            if at is None or statement(records[at][1]) != statement(rewrite):
                latest[question] = len(records)
                records.append((case.line, rewrite))
            own[latest[question]] = replace(records[latest[question]][1], multi_hop=())
        line, last = records[position := max(own)]
        others = tuple(edit for at, edit in own.items() if at != position)
        asked = MultiHop(case.questions, case.answers, others)
        records[position] = line, replace(last, multi_hop=(*last.multi_hop, asked))
    total = sum(len(case.rewrites) for case in cases)
    note(f"{len(cases)} cases with {total} rewrites give {len(records)} records, without repeats.")
    taught = dict(statement(edit) for _, edit in records)
    if crossed := [x.line for x in cases if any(taught.get(q, a) != a for q, a in x.hops)]:
        note(
            f"another case rewrites a step of the case on {on_lines(crossed)}. They are scored as "
            "published, but a model that holds both should give another answer."
        )
    if codes := list(dict.fromkeys(quoted(code) for case in cases for code in case.codes)):
        note(f"aliases of up to three letters would match common words: left out {listing(codes)}.")
    return records


def _consistent(cases: Sequence[Case], note: Note) -> list[Case]:
    """Without the cases that a later one in the file contradicts."""
    ordered = sorted(cases, key=lambda case: case.line)
    last = dict(statement(rewrite) for case in ordered for rewrite in case.rewrites)
    stale = [any(last[q] != a for q, a in map(statement, case.rewrites)) for case in cases]
    if dropped := sorted(case.line for case, old in zip(cases, stale, strict=True) if old):
        note(f"keep_last left out the case on {on_lines(dropped)}, contradicted further down.")
    return [case for case, old in zip(cases, stale, strict=True) if not old]


def _rewrite(row: Row) -> Record:
    """The question is taught, and the sentence to complete is its paraphrase."""
    edit = replace(rewrite_edit(row), context=row.optional("fact_new_uns"))  # AKEW's prose
    question = row.optional("question")
    return replace(edit, question=question, paraphrases=(edit.question,)) if question else edit


def _objects(row: Row, key: str) -> Iterator[Row]:
    items = row.cells.get(key) or []
    for item in items if isinstance(items, list) else [items]:
        if not isinstance(item, dict):
            raise row.error(f"{key!r} is not in MQuAKE's form. Write it as a list of objects.")
        yield Row(row.path, row.line, item)
