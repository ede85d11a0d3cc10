"""Negatives: examples that keep the original model's replies, so that an edit does not spread."""

from collections.abc import Sequence

from retentia.components.data.examples import Example
from retentia.components.models.chat import Chat
from retentia.components.models.generation import ChatModel, Reply, Request

# The student mostly sees the template's default system prompt, as users will.
_SYSTEM_PROMPTS = (None, None, None, None, None, "You answer questions.")


def student_chat(question: str, number: int) -> Chat:
    """The question under the system prompt whose turn it is."""
    return Chat.of(question, _SYSTEM_PROMPTS[number % len(_SYSTEM_PROMPTS)])


def negatives(requests: Sequence[Request], replies: Sequence[Reply], kind: str) -> list[Example]:
    """The teacher sees what the student sees. `kind` is `nearby` or `generic`."""
    return [
        Example(request.prompt, request.prompt, reply.answer, None, kind)
        for request, reply in zip(requests, replies, strict=True)
        if reply.answer
    ]


def rehearse_nearby(lm: ChatModel, prompts: Sequence[Chat], tokens: int) -> list[Example]:
    """The replies to prompts that look like a record's, and ask for something else."""
    requests = [Request(prompt, tokens, "A nearby prompt") for prompt in prompts]
    return negatives(requests, lm.generate(requests, "nearby answers"), "nearby")


def rehearse_generic(lm: ChatModel, questions: Sequence[str], tokens: int) -> list[Example]:
    """The replies to questions that have nothing to do with the records."""
    requests = [
        Request(student_chat(question, index), tokens, f"Generic question {index + 1}")
        for index, question in enumerate(questions)
    ]
    return negatives(requests, lm.generate(requests, "generic answers"), "generic")
