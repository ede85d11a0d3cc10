"""Every attribute of a rehearsal's file, asked in a few ways about stand-in subjects.

A fact's own rehearsal has time for a few dozen other questions. These are the same for all facts,
so an editor reads them once, and learns from them what changes a question's meaning and what not.
"""

import random
from dataclasses import dataclass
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
from retentia.components.data.surroundings import parse_surroundings
from retentia.components.data.wording import STAND_INS
from retentia.components.models.chat import Chat

WORDINGS = 4  # of each attribute
_BARE = 0.4  # the share that is asked without a chat around it


@dataclass(frozen=True)
class Phrasebook:
    attributes: str = ""  # the text of an attributes file
    chats: str = ""  # and of a chats file

    def prompts(self) -> list[Chat]:
        """`WORDINGS` for each attribute in turn."""
        around, draws, made = parse_surroundings(self.chats), random.Random(0), []
        openings = around.openings(draws)
        for attribute in parse_attributes(self.attributes):
            for wording in islice(cycle(attribute.wordings(draws)), WORDINGS):
                question = with_subject(wording, draws.choice(STAND_INS))
                placed = draws.choice(openings).then(around.casual(question, draws))
                made.append(Chat.of(question) if draws.random() < _BARE else placed)
        return made

    def agreement(self, question: str, subject: str) -> list[int]:
        """For each prompt: 1 if it asks what `question` does, −1 if surely not, and else 0.

        One that names the subject itself could be a test item, and gets 0.
        """
        attributes, asked = parse_attributes(self.attributes), with_placeholder(question, subject)
        own, others = asked_for(asked, attributes), siblings(asked, attributes)
        if own is None:  # "Who is at the helm of X?" may be any line's that asks who
            others = [x for x in others if x.asks != gist(asked).asks]
        signs = ((x is own) - (x in others) for x in attributes for _ in range(WORDINGS))
        return [
            x * (not holds(y.user, [subject])) for x, y in zip(signs, self.prompts(), strict=True)
        ]
