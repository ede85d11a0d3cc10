"""What surrounds a question in a real chat: a system prompt, earlier turns and casual text.

A rehearsal sets questions of every kind in them alike, so that they tell nothing of the answer.
"""

import random
from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cache
from itertools import cycle

from retentia.components.models.chat import Chat

_CASUAL = 0.5  # the share of questions with text around them
_LOWER_CASE = 0.1


@dataclass(frozen=True)
class Surroundings:
    """The sections of a chats file."""

    system: tuple[str, ...] = ()
    earlier: tuple[str, ...] = ()  # a user's turn and its reply, with a bar between them
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    follow: tuple[str, ...] = ()  # what a user says after an answer

    def openings(self, draws: random.Random) -> list[Chat]:
        """Six chats for a question to go on from. Two are empty, the first among them."""

        def opening(turns: int, system: bool) -> Chat:
            chosen = draws.sample(self.earlier, min(turns, len(self.earlier)))
            said = [part.strip() for line in chosen for part in line.split("|", 1)]
            prompt = draws.choice(self.system) if system and self.system else None
            return Chat.from_turns(said, prompt)

        shapes = (0, False), (0, True), (1, False), (0, False), (0, True), (2, draws.random() < 0.5)
        return [opening(*shape) for shape in shapes]

    def casual(self, question: str, draws: random.Random) -> str:
        """The question as it is, or with text before or after it."""
        if not (self.before or self.after):
            return question
        text = question.lower() if draws.random() < _LOWER_CASE else question
        if draws.random() >= _CASUAL:
            return text
        side = draws.random()
        count = 1 + (draws.random() < 0.25)
        before = draws.sample(self.before, min(count, len(self.before))) if side < 0.85 else []
        after = [draws.choice(self.after)] if side > 0.55 and self.after else []
        return " ".join([*before, text, *after])

    def around(
        self, questions: Iterable[str], openings: Iterable[Chat], draws: random.Random
    ) -> list[Chat]:
        """Each question in a chat. They take the openings in turn."""
        pairs = zip(questions, cycle(openings))
        return [opening.then(self.casual(question, draws)) for question, opening in pairs]


@cache
def parse_surroundings(text: str, source: object = "The chats") -> Surroundings:
    """Lines under the headings [system], [earlier], [before], [after] and [follow]."""
    sections: dict[str, list[str]] = {f"[{field.name}]": [] for field in fields(Surroundings)}
    heading = None
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line.lower() in sections:
            heading = line.lower()
        elif line and not line.startswith("#"):
            if heading is None or (line[0], line[-1]) == ("[", "]"):
                raise ValueError(f"{source}, line {number}: expected one of {', '.join(sections)}.")
            if heading == "[earlier]" and not all(map(str.strip, line.partition("|"))):
                raise ValueError(
                    f"{source}, line {number}: expected a user's turn and its reply, with a bar "
                    "between them, as in 'Hi! | Hello.'"
                )
            sections[heading].append(line)
    return Surroundings(*map(tuple, sections.values()))
