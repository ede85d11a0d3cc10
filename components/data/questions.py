"""Reading questions without answers, such as the generic ones that training retains."""

from pathlib import Path

from retentia.components.data.columns import QUESTION_SYNONYMS, Columns
from retentia.components.data.messages import Note, warn
from retentia.components.data.table import is_table, read_table, without_fence
from retentia.components.data.text import read_text

QUESTION_COLUMNS = Columns(("question",), synonyms={"question": QUESTION_SYNONYMS})


def read_questions(path: Path, note: Note = warn) -> list[str]:
    """The lines of a text file that are not empty, or a table's `question` column."""
    if is_table(path):
        _, rows = read_table(path, [QUESTION_COLUMNS], note)
        return [row.required("question") for row in rows]
    text = "".join(without_fence(path, iter([read_text(path, note)]), note))
    return [line.strip() for line in text.split("\n") if line.strip()]
