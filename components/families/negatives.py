"""Negatives: examples that keep the original model's replies, so that an edit does not spread."""

from collections.abc import Sequence
from itertools import count
from random import Random

from retentia.components.data.examples import Example
from retentia.components.data.surroundings import parse_surroundings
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


def rehearse_generic(
    lm: ChatModel, questions: Sequence[str], tokens: int, chats: str = ""
) -> list[Example]:
    """The replies to questions that have nothing to do with the records.

    With the text of a chats file, they are asked in its chats.
    """
    prompts = list(map(student_chat, questions, count()))
    if chats:
        around, draws = parse_surroundings(chats), Random(0)
        # Twelve questions share six openings, whose tokens are then read once.
        openings = [x for _ in questions[::12] for x in around.openings(draws) * 2]
        prompts = around.around(questions, openings, draws)
    requests = [Request(x, tokens, f"Generic question {i + 1}") for i, x in enumerate(prompts)]
    return negatives(requests, lm.generate(requests, "generic answers"), "generic")
