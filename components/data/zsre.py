"""zsRE's records, in the form of the MEND paper (arXiv 2110.11309), as edits."""

from collections.abc import Sequence

from retentia.components.data.columns import Columns
from retentia.components.data.messages import DataError, Note, on_lines
from retentia.components.data.records import Probe, Record
from retentia.components.data.table import Row

# `pred` and `cond` give another model's answer before the edit. They are expected, and not used.
ZSRE_COLUMNS = Columns(
    required=("src", "alt"),
    optional=("subject", "rephrase", "answers", "loc", "loc_ans", "portability", "pred", "cond"),
)


def with_new_answer(rows: Sequence[Row], note: Note) -> list[Row]:
    """A record with an empty `alt` has nothing to teach."""
    path, kept = rows[0].path, [row for row in rows if row.texts("alt")]
    if not kept:
        raise DataError.at(path, None, "'alt' is empty in every record. Fill in the new answers.")
    if blank := [row.line for row in rows if not row.texts("alt")]:
        note(f"{path.name}: left out {on_lines(blank, path)}, where 'alt' is empty.")
    return kept


def zsre_edit(row: Row) -> Record:
    """`alt` is the answer to teach, and the first of `answers` the one that it replaces."""
    locality = []
    if row.texts("loc") or row.texts("loc_ans"):
        question = row.required("loc").removeprefix("nq question: ")
        locality.append(Probe(question, row.at_least_one("loc_ans")))
    return Record(
        question=row.required("src"),
        answer=row.required("alt"),
        subject=row.optional("subject"),
        paraphrases=row.texts("rephrase"),
        portability=_portability(row),
        locality=tuple(locality),
        former=next(iter(row.texts("answers")), None),
    )


def _portability(row: Row) -> tuple[Probe, ...]:
    if not (cells := row.cells.get("portability")):
        return ()
    if not isinstance(cells, dict):
        shape = '{"New Question": "…", "New Answer": "…"}'
        raise row.error(f"'portability' is not in zsRE's form. Write it as {shape}.")
    probe = Row(row.path, row.line, cells)
    return (Probe(probe.required("New Question"), probe.at_least_one("New Answer")),)
