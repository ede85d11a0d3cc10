"""The chats in which a document's questions are rehearsed, and the unrelated ones beside them.

Both kinds meet the same chats, so that only the last question tells whether a passage is due.
"""

import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from retentia.components.data.examples import Example
from retentia.components.data.surroundings import Surroundings
from retentia.components.models.chat import Chat

Turns = tuple[str, str]

_ALONE = 4


def recitations(taught: Sequence[Example], end: str) -> list[Turns]:
    """For each answer, an exchange in which it was given."""
    asked = {x.answer.removesuffix(end).strip(): x.student.user for x in reversed(taught)}
    return [(question, answer) for answer, question in asked.items()]


def in_a_chat(question: str, around: Surroundings, recited: Sequence[Turns], seed: int) -> Chat:
    """Alone, or under a system prompt, or after small talk or one of the `recited` exchanges."""
    draws = random.Random(f"{seed} {question}")
    shares = [9, 3 * bool(around.system), 3 * bool(around.earlier), 5 * bool(recited)]
    kind = draws.choices(["alone", "system", "talk", "recited"], shares)[0]
    if draws.random() < 0.4:
        question = around.casual(question, draws)
    if kind == "recited":
        return Chat.from_turns([*draws.choice(recited), question])
    if kind == "talk":  # each has one system prompt or none, so that many chats begin alike
        number = draws.randrange(len(around.earlier))
        system = around.system[number % len(around.system)] if around.system else None
        earlier = map(str.strip, around.earlier[number].split("|", 1))
        return Chat.from_turns([*earlier, question], system if number % 2 else None)
    return Chat.of(question, draws.choice(around.system) if kind == "system" else None)


def in_chats(
    taught: Sequence[Example], around: Surroundings, recited: Sequence[Turns], seed: int
) -> list[Example]:
    """Each question in its chat, but for an answer's first few, which are asked alone."""
    examples: list[Example] = []
    for _, own in groupby(taught, lambda example: example.answer):
        for number, example in enumerate(own):
            alone = example.student
            chat = alone if number < _ALONE else in_a_chat(alone.user, around, recited, seed)
            teacher = chat if example.given else example.teacher
            examples.append(replace(example, student=chat, teacher=teacher))
    return examples


def unrelated_chats(
    questions: Sequence[str], around: Surroundings, recited: Sequence[Turns], seed: int
) -> list[Chat]:
    """The `questions`, and after each recited answer what people say next."""
    draws = random.Random(seed)
    chats = [in_a_chat(question, around, recited, seed) for question in questions]
    later = ((x, draws.sample(around.follow, min(3, len(around.follow)))) for x in recited)
    return chats + [Chat.from_turns([*x, y]) for x, own in later for y in own]
