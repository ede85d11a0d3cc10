"""Reading questions with known answers, on which retention is scored."""

from collections.abc import Mapping
from pathlib import Path

from retentia.components.data.columns import ANSWER_SYNONYMS, QUESTION_SYNONYMS, Columns
from retentia.components.data.messages import Note, warn
from retentia.components.data.records import Probe
from retentia.components.data.table import read_table

PROBE_COLUMNS = Columns(
    ("question", "answer"),
    ("aliases",),
    synonyms={"question": QUESTION_SYNONYMS, "answer": ANSWER_SYNONYMS, "aliases": ("alias",)},
)


def read_probes(
    path: Path, note: Note = warn, columns: Mapping[str, str] | None = None
) -> list[Probe]:
    """The probes in a table with `question`, `answer` and optional `aliases` (`a|b`)."""
    _, rows = read_table(path, [PROBE_COLUMNS], note, columns=columns)
    return [
        Probe(
            row.required("question"),
            tuple(dict.fromkeys(row.at_least_one("answer") + row.alternatives("aliases"))),
        )
        for row in rows
    ]
