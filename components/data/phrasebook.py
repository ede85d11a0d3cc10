"""Every attribute of a rehearsal's file, asked in a few ways about stand-in subjects.

A fact's own rehearsal has time for a few dozen other questions. These are the same for all facts,
so an editor reads them once, and learns from them what changes a question's meaning and what not.
"""

import random
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice

from retentia.components.data.attributes import (
    asked_for,
    gist,
    parse_attributes,
    siblings,
    with_placeholder,
    with_subject,
)
from retentia.components.data.matching import holds
from retentia.components.data.surroundings import Surroundings, parse_surroundings
from retentia.components.data.wording import STAND_INS
from retentia.components.models.chat import Chat

_WORDINGS = 4  # of each attribute, each asked twice
PROMPTS = 2 * _WORDINGS
_BARE = 0.4  # the share of the first askings that have no chat around them


@dataclass(frozen=True)
class Phrasebook:
    attributes: str = ""  # the text of an attributes file
    chats: str = ""  # and of a chats file

    @cached_property
    def prompts(self) -> list[Chat]:
        """`PROMPTS` for each attribute in turn. Every other one is buried in small talk."""
        around, draws, made = parse_surroundings(self.chats), random.Random(0), []
        openings = around.openings(draws)
        for attribute in parse_attributes(self.attributes):
            for wording in islice(cycle(attribute.wordings(draws)), _WORDINGS):
                question = with_subject(wording, draws.choice(STAND_INS))
                placed = draws.choice(openings).then(around.casual(question, draws))
                made.append(Chat.of(question) if draws.random() < _BARE else placed)
                made.append(Chat.of(buried(question, around, draws)))
        return made

    def agreement(self, question: str, subject: str) -> list[int]:
        """For each prompt: 1 if it asks what `question` does, −1 if surely not, and else 0.

        One that names the subject itself could be a test item, and gets 0.
        """
        attributes, asked = parse_attributes(self.attributes), with_placeholder(question, subject)
        own, others = asked_for(asked, attributes), siblings(asked, attributes)
        if own is None:  # "Who is at the helm of X?" may be any line's that asks who
            others = [x for x in others if x.asks != gist(asked).asks]
        signs = ((x is own) - (x in others) for x in attributes for _ in range(PROMPTS))
        return [
            x * (not holds(y.user, [subject])) for x, y in zip(signs, self.prompts, strict=True)
        ]


def buried(question: str, around: Surroundings, draws: random.Random) -> str:
    """Among greetings and unrelated sentences, where a model's state tells less of it."""
    said = (part.strip() for line in around.earlier for part in line.split("|", 1))
    talk = [x for x in (*said, *around.follow) if "?" not in x]

    def some(own: tuple[str, ...], count: int) -> list[str]:
        lists = [x for x in (own, own, talk) if x]
        return [draws.choice(draws.choice(lists)) for _ in range(count if lists else 0)]

    before = some(around.before, draws.choice([0, 1, 1, 2]))
    after = some(around.after, draws.choice([0, 1, 1]) if before else 1)
    spelt = draws.choice([*[question] * 6, f'"{question}"', question.lower()])
    return draws.choice("   \n").join([*before, spelt, *after])
