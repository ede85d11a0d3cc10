"""The teacher: the original model with parts of the document in view."""

from collections.abc import Sequence

from retentia.components.models.chat import Chat


def with_parts(parts: Sequence[str], question: str) -> Chat:
    """Of four forms, the one under which a small model answered most development questions."""
    return Chat.of("\n\n".join([*parts, f"Question: {question}"]), lead="Answer:")
