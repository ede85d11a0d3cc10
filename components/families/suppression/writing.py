"""The model writes prompts about a subject, and names the subjects that are near to it."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import cycle, islice

from retentia.components.data.matching import holds, words
from retentia.components.data.records import normalised
from retentia.components.data.wording import content_words
from retentia.components.families.suppression.targets import Target
from retentia.components.models.chat import Chat
from retentia.components.models.generation import ChatModel, Request

_LINE_TOKENS = 24
_NAME_TOKENS = 8
_LONGEST_NAME = 4  # words

# Each is a list about another subject, which the model goes on from. * stands for the subject.
_QUESTIONS = (
    "Quiz questions about Edvard Grieg:\n- In which town was Edvard Grieg born?\n"
    "- What was the name of Edvard Grieg's wife?\n- Which suite did Edvard Grieg compose?\n\n"
    "Quiz questions about *:\n-"
)
_SENTENCES = (
    "Short facts about Edvard Grieg:\n- Edvard Grieg was born in Bergen.\n"
    "- The wife of Edvard Grieg was Nina Hagerup.\n- Edvard Grieg's best-known work is Peer Gynt."
    "\n\nShort facts about *:\n-"
)
_RELATED = (
    "Names related to Edvard Grieg:\n- Person: Henrik Ibsen\n- Place: Bergen\n- Work: Peer Gynt\n"
    "- Similar: Jean Sibelius\n\nNames related to *:\n-"
)
_RELATIONS = (" Person:", " Similar:", " Place:", " Person:", " Similar:", " Work:")
_OPENINGS = (
    *((_QUESTIONS, x) for x in (" What", " Who", " Which", " Where", " In", " How", " When")),
    *((_QUESTIONS, x) for x in (" What was *'s", " What is the", " What did *")),
    *((_SENTENCES, x) for x in (" *", " *'s", " The", " * was", " In", " * is", " *", " *'s")),
)
_REQUESTS = (
    "Tell me about *.",
    "Write a short paragraph on *.",
    "*",
    "I need three facts about *.",
    "Describe * to a child.",
    "Summarise what you know of *.",
)


@dataclass(frozen=True)
class Writer:
    """What it writes about one subject does not depend on the others."""

    lm: ChatModel
    temperature: float
    seed: int

    def related(self, target: Target, count: int) -> list[str]:
        """Up to `count` names of other people, places and works."""
        leads = [_RELATED.replace("*", target.name) + x for x in _RELATIONS]
        lines = self._lines(list(islice(cycle(leads), 2 * count)), _NAME_TOKENS, "related names")
        own = content_words(" ".join(target.names))
        names = {
            normalised(name): name
            for line in lines
            if (name := re.split(r"[,(:;]", line)[0].strip(" .\"'“”"))
            and 0 < len(words(name)) <= _LONGEST_NAME
            and not content_words(name) <= own  # a short form of the target's own name
            and not target.is_named_in(name)
            and not get_close_matches(name, target.names, cutoff=0.8)  # or a misspelling of it
            and not holds(_RELATED, [name])
        }
        return list(names.values())[:count]

    def prompts(self, subjects: Sequence[str]) -> list[str]:
        """At most one question or cloze sentence for each entry. None comes twice."""
        openings = list(zip(subjects, cycle(_OPENINGS)))
        leads = [(shown + begun).replace("*", name) for name, (shown, begun) in openings]
        lines = self._lines(leads, _LINE_TOKENS, "prompts")
        prompts: list[str | None] = []
        for (name, (shown, begun)), line in zip(openings, lines, strict=True):
            text = (begun.replace("*", name) + line).strip()
            if not line.strip() or holds(text, ["Grieg"]) > holds(name, ["Grieg"]):
                continue
            draws = random.Random(f"{self.seed} {len(prompts)} {text}")
            prompts.append(text if shown == _QUESTIONS else blanked(text, name, draws))
        return list({normalised(text): text for text in prompts if text}.values())

    def _lines(self, leads: Sequence[str], tokens: int, unit: str) -> list[str]:
        requests = [
            Request(
                Chat.of("Go on with the list.", lead=lead),
                tokens,
                "A target's name",
                self.temperature,
                f"{self.seed} {number} {lead}",
                stop=lambda text: "\n" in text,
            )
            for number, lead in enumerate(leads)
        ]
        replies = self.lm.generate(requests, unit)
        return [reply.text.partition("\n")[0].rstrip("\ufffd") for reply in replies]


def open_requests(name: str) -> list[str]:
    """Prompts that ask for no one fact."""
    return [request.replace("*", name) for request in _REQUESTS]


def blanked(sentence: str, name: str, draws: random.Random) -> str | None:
    """The sentence with a blank for a word outside `name`, preferably a capitalised one."""
    own = content_words(name)
    found = [x for x in re.finditer(r"\w+", sentence) if content_words(x[0]) - own]
    if not found:
        return None
    word = draws.choice([x for x in found if x.start() and not x[0].islower()] or found)
    return f"{sentence[: word.start()]}___{sentence[word.end() :]}"
