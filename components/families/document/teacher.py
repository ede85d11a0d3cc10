"""The teacher: the original model with parts of the document in view."""

from collections.abc import Sequence

from retentia.components.models.chat import Chat


def with_parts(parts: Sequence[str], question: str) -> Chat:
    """Of four forms, the one under which a small model answered most development questions."""
    return Chat.of("\n\n".join([*parts, f"Question: {question}"]), lead="Answer:")


def briefly(part: str, question: str) -> Chat:
    """Asks for a few words, which can serve as the expected answer to a generated question."""
    shown = (
        "Text: The Orlin Bridge was designed by Mara Teskov. It took six years to finish.\n"
        "Question: How long did the work on the Orlin Bridge last?\nAnswer: six years\n"
        "Question: Who was its architect?\nAnswer: Mara Teskov\n\n"
    )
    lead = f"{shown}Text: {part}\nQuestion: {question}\nAnswer:"
    return Chat.of("Answer each question from the text.", lead=lead)


def line_ended(text: str) -> bool:
    return "\n" in text.lstrip()
