"""What a model writes for a document's rehearsal: cards, held-out and unrelated questions."""

import random
from collections.abc import Mapping, Sequence
from itertools import cycle, islice

import regex

from retentia.components.data.examples import Example
from retentia.components.data.matching import holds, words
from retentia.components.data.records import Probe, Record
from retentia.components.data.wording import content_words
from retentia.components.families.document.cards import Card
from retentia.components.families.document.formats.blocks import count_words
from retentia.components.families.document.parts import Part, read_part, short_title
from retentia.components.families.negatives import negatives
from retentia.components.families.writer import Writer
from retentia.components.models.chat import Chat
from retentia.components.models.generation import ChatModel, Reply, Request, line_ended

_BRIEF_TOKENS = 12
_BRIEF_WORDS = 5
_TRIES = 4  # for each question that is to be held out


def write_cards(
    lm: Writer, parts: Mapping[int, Record], questions: int, limit: int, seed: int
) -> list[list[Card]]:
    """A card for each passage of at most `limit` words, with `questions` for each sentence.

    A part's cards depend on that part and the seed alone, and have the part number 0.
    """
    runs, groups = [], []
    for material in parts.values():
        part = read_part(material.text)
        runs.append(passages(part, limit))
        about = (part.headings, questions, seed, material.title)
        groups += [[x for y in run for x in about_sentence(y, *about)] for run in runs[-1]]
    asked = iter(ask_questions(lm, groups, "questions"))
    return [
        [
            Card(0, " ".join(run), tuple(x for x in next(asked) if not strays(x, part.text)))
            for run in own
        ]
        for part, own in zip(parts.values(), runs, strict=True)
    ]


def write_tests(
    lm: Writer, parts: Mapping[int, Record], count: int, seed: int
) -> list[list[Probe]]:
    """Up to `count` questions a part, whose brief answer is in the sentence that they ask."""
    sources, groups = [], []
    for number, material in parts.items():
        part = read_part(material.text)
        own = [sentence for paragraph in part.paragraphs for sentence in paragraph]
        for sentence in random.Random(f"{seed} {own}").sample(own, len(own))[: 2 * count]:
            about = (part.headings, _TRIES, f"{seed} held out", material.title)
            sources.append((number, sentence))
            groups.append(about_sentence(sentence, *about))
    pairs = zip(sources, ask_questions(lm, groups, "held-out questions"), strict=True)
    tried = [(*source, question) for source, own in pairs for question in own]
    requests = [
        Request(_briefly(parts[i].text, x), _BRIEF_TOKENS, parts[i].title, stop=line_ended)
        for i, _, x in tried
    ]
    replies = lm.generate(requests, "held-out answers")
    found: dict[int, dict[str, Probe]] = {number: {} for number in parts}
    for (number, sentence, question), reply in zip(tried, replies, strict=True):
        answer = reply.line.rstrip(".")
        telling = content_words(answer) - content_words(question)
        if telling and len(words(answer)) <= _BRIEF_WORDS and holds(sentence, [answer]):
            found[number].setdefault(sentence, Probe(question, (answer,)))
    return [list(own.values())[:count] for own in found.values()]


def write_unrelated(lm: Writer, text: str, count: int, seed: int) -> list[str]:
    """General questions, up to half of them on words of `text`."""
    return list(ask_questions(lm, [about_anything(text, count, seed)], "unrelated questions")[0])


def rehearse_unrelated(lm: ChatModel, prompts: Sequence[Chat], tokens: int) -> list[Example]:
    """How the model's replies begin."""
    requests = [Request(prompt, tokens, "An unrelated question") for prompt in prompts]
    return negatives(requests, lm.generate(requests, "unrelated answers"), "generic")


def replies_by_group(
    lm: Writer, groups: Sequence[Sequence[Request]], unit: str
) -> list[list[Reply]]:
    replies = iter(lm.generate([request for group in groups for request in group], unit))
    return [list(islice(replies, len(group))) for group in groups]


def ask_questions(
    lm: Writer, groups: Sequence[Sequence[Request]], unit: str
) -> list[tuple[str, ...]]:
    pairs = zip(groups, replies_by_group(lm, groups, unit), strict=True)
    written = [map(question_of, group, (x.text for x in own)) for group, own in pairs]
    return [tuple(dict.fromkeys(filter(None, own))) for own in written]


def _briefly(part: str, question: str) -> Chat:
    """Asks for a few words, which can serve as the expected answer to a generated question."""
    shown = (
        "Text: The Orlin Bridge was designed by Mara Teskov. It took six years to finish.\n"
        "Question: How long did the work on the Orlin Bridge last?\nAnswer: six years\n"
        "Question: Who was its architect?\nAnswer: Mara Teskov\n\n"
    )
    lead = f"{shown}Text: {part}\nQuestion: {question}\nAnswer:"
    return Chat.of("Answer each question from the text.", lead=lead)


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
    title, section = short_title(headings[0]), short_title(headings[-1])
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


def passages(part: Part, limit: int) -> list[tuple[str, ...]]:
    """The part's sentences, in runs of about equal length and of at most `limit` words.

    A run stays within its paragraph. A sentence over the limit is a run by itself.
    """
    runs: list[tuple[str, ...]] = []
    for paragraph in part.paragraphs:
        fewest = len(_packed(paragraph, limit))
        tightest = next(x for x in range(1, limit + 1) if len(_packed(paragraph, x)) == fewest)
        runs += _packed(paragraph, tightest)
    return runs


def _packed(sentences: Sequence[str], limit: int) -> list[tuple[str, ...]]:
    runs: list[tuple[str, ...]] = []
    for sentence in sentences:
        if runs and sum(map(count_words, (*runs[-1], sentence))) <= limit:
            runs[-1] += (sentence,)
        else:
            runs.append((sentence,))
    return runs
