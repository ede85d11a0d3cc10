"""Reading questions without answers, such as the generic ones that training retains."""

from pathlib import Path

from retentia.components.data.columns import Columns
from retentia.components.data.json_records import SUFFIXES
from retentia.components.data.messages import Note, warn
from retentia.components.data.table import read_table
from retentia.components.data.text import read_text


def read_questions(path: Path, note: Note = warn) -> list[str]:
    """The lines of a text file that are not empty, or a CSV or JSON file's `question` column."""
    if path.suffix.lower() in (".csv", ".tsv", *SUFFIXES):
        _, rows = read_table(path, [Columns(("question",))], note)
        return [row.required("question") for row in rows]
    return [line.strip() for line in read_text(path, note).split("\n") if line.strip()]
