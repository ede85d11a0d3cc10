"""Questions that a model writes: about a sentence, q ~ M(· | I_q, C), or about anything else."""

import random
from collections.abc import Sequence
from itertools import cycle

import regex

from retentia.components.data.matching import words
from retentia.components.data.wording import content_words
from retentia.components.models.chat import Chat
from retentia.components.models.generation import Request

_INSTRUCTION = "For each text, write a question that it answers, in your own words."
# A small model follows a pattern in its own reply far better than an instruction.
_DEMONSTRATION = """Topic: Orlin Bridge
Text: It was designed by Mara Teskov, and took six years to finish.
Question: Who was the architect of the Orlin Bridge?

Topic: Vessel V2 Kettle, Cleaning
Text: Descale it every 40 days with citric acid.
Question: How often should I remove limescale from the Vessel V2 Kettle?

Topic: Harn Chess Club, Members
Text: Guests may play twice before they must pay the fee of 30 marks.
Question: What does membership of the Harn Chess Club cost?

"""
_DEMONSTRATED = frozenset(["orlin", "teskov", "harn", "v2"])
_QUIZ_INSTRUCTION = "Write a short general-knowledge question on each topic."
_QUIZ = """Topic: island
Question: What is the largest island in the Mediterranean?

Topic: opera
Question: Who composed Carmen?

Topic: wool
Question: Which animal gives mohair?

Topic: treaty
Question: In which year was the Treaty of Versailles signed?

"""
_OPENINGS = (
    "",
    "",
    " What",
    " What",
    " How",
    " How",
    " Which",
    " Who",
    " Where",
    " When",
    " Which",
)
_TOPICS = """countries cities rivers history wars kings presidents inventions companies brands
novels authors films television music bands painters sports athletes animals plants food drinks
astronomy physics chemistry medicine mathematics computers languages religion myths buildings
money travel cars games"""
_QUESTION_TOKENS = 24
_TEMPERATURE = 0.8


def about_sentence(
    sentence: str, headings: Sequence[str], count: int, seed: object, label: str
) -> list[Request]:
    # What follows a colon, as in "Orlin Bridge: A Handbook", would draw the questions to itself.
    title, section = (x.partition(":")[0] for x in (headings[0], headings[-1]))
    # With the title in view nearly every question names it, and people's often do not.
    topics = (", ".join(dict.fromkeys([title, section])), section)
    leads = [f"{_DEMONSTRATION}Topic: {topic}\nText: {sentence}\nQuestion:" for topic in topics]
    return [
        _request(Chat.of(_INSTRUCTION, lead=lead + opening), f"{seed} {sentence} {number}", label)
        for number, lead, opening in zip(range(count), cycle(leads), cycle(_OPENINGS))
    ]


def about_anything(text: str, count: int, seed: int) -> list[Request]:
    """Quiz questions. Half take a common word of `text` as their topic, and so come close to it."""
    draws = random.Random(seed)
    own = sorted({x for x in regex.findall(r"\b[^\W\d_]{3,}\b", text) if x.islower()})
    own = [word for word in draws.sample(own, len(own)) if content_words(word)][: count // 2]
    topics = [*own, *draws.choices(_TOPICS.split(), k=count - len(own))]
    return [
        _request(
            Chat.of(_QUIZ_INSTRUCTION, lead=f"{_QUIZ}Topic: {topic}\nQuestion:{opening}"),
            f"{seed} {number}",
            "An unrelated question",
        )
        for number, (topic, opening) in enumerate(zip(topics, cycle(_OPENINGS)))
    ]


def strays(question: str, text: str) -> bool:
    """Whether it names something that `text` does not: it may then be about the real world."""
    names = " ".join(word for word in question.split()[1:] if word[0].isupper() and word != "I")
    return not content_words(names) <= content_words(text)


def question_of(request: Request, reply: str) -> str | None:
    """None for one that is cut off, or strays into the demonstration."""
    given, _, opening = request.prompt.lead.removeprefix(_DEMONSTRATION).rpartition("Question:")
    question = "".join((opening + reply).strip().partition("?")[:2])
    whole = question.endswith("?") and "\n" not in question and len(words(question)) > 2
    borrowed = _DEMONSTRATED.difference(words(given)).intersection(words(question))
    return question if whole and not borrowed else None


def _request(prompt: Chat, seed: str, label: str) -> Request:
    return Request(prompt, _QUESTION_TOKENS, label, _TEMPERATURE, seed, _question_ended)


def _question_ended(text: str) -> bool:
    return "?" in text or "\n" in text.lstrip()
