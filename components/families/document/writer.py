"""What a model writes for a document's rehearsal: cards, held-out and unrelated questions."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from retentia.components.data.matching import holds, words
from retentia.components.data.records import Probe, Record
from retentia.components.data.wording import content_words
from retentia.components.families.document.asking import (
    about_anything,
    about_sentence,
    question_of,
    strays,
)
from retentia.components.families.document.cards import Card
from retentia.components.families.document.passages import passages
from retentia.components.families.document.splitting import read_part
from retentia.components.families.document.teacher import briefly, line_ended, with_parts
from retentia.components.models.generation import Progress, Request, generate

_ANSWER_TOKENS = 48
_BRIEF_TOKENS = 12
_BRIEF_WORDS = 5
_TRIES = 4  # for each question that is to be held out


@dataclass(frozen=True)
class Writer:
    """Each part's result depends on that part and the seed alone. Its cards have part 0."""

    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    seed: int
    progress: Progress | None = None

    def cards(self, parts: Sequence[Record], questions: int, limit: int) -> list[list[Card]]:
        """A card for each passage of at most `limit` words, with `questions` for each sentence."""
        runs, groups = [], []
        for material in parts:
            part = read_part(material.text)
            runs.append(passages(part, limit))
            about = (part.headings, questions, self.seed, material.title)
            groups += [[x for y in run for x in about_sentence(y, *about)] for run in runs[-1]]
        asked = iter(self._questions(groups, "questions"))
        return [
            [
                Card(0, " ".join(run), tuple(x for x in next(asked) if not strays(x, part.text)))
                for run in own
            ]
            for part, own in zip(parts, runs, strict=True)
        ]

    def answered(self, parts: Sequence[Record], cards: list[list[Card]]) -> list[list[Card]]:
        """A card for each question, with the teacher's reply, unless that was cut off."""
        asked = [list(dict.fromkeys(x for card in own for x in card.questions)) for own in cards]
        requests = [
            Request(with_parts([part.text], question), _ANSWER_TOKENS, part.title, stop=line_ended)
            for part, own in zip(parts, asked, strict=True)
            for question in own
        ]
        replies = iter(generate(self.model, self.tokenizer, requests, self.progress, "answers"))
        return [
            [
                Card(0, reply.text.strip().partition("\n")[0], (question,))
                for question, reply in zip(own, islice(replies, len(own)), strict=True)
                if reply.text.strip() and (reply.end or line_ended(reply.text))
            ]
            for own in asked
        ]

    def held_out(self, parts: Sequence[Record], count: int) -> list[list[Probe]]:
        """Up to `count` questions a part, whose brief answer is in the sentence that they ask."""
        sources, groups = [], []
        for number, material in enumerate(parts):
            part = read_part(material.text)
            own = [sentence for paragraph in part.paragraphs for sentence in paragraph]
            for sentence in random.Random(f"{self.seed} {own}").sample(own, len(own))[: 2 * count]:
                about = (part.headings, _TRIES, f"{self.seed} held out", material.title)
                sources.append((number, sentence))
                groups.append(about_sentence(sentence, *about))
        pairs = zip(sources, self._questions(groups, "held-out questions"), strict=True)
        tried = [(*source, question) for source, own in pairs for question in own]
        requests = [
            Request(briefly(parts[i].text, x), _BRIEF_TOKENS, parts[i].title, stop=line_ended)
            for i, _, x in tried
        ]
        replies = generate(self.model, self.tokenizer, requests, self.progress, "held-out answers")
        found: list[dict[str, Probe]] = [{} for _ in parts]
        for (number, sentence, question), reply in zip(tried, replies, strict=True):
            answer = reply.text.strip().partition("\n")[0].rstrip(".")
            telling = content_words(answer) - content_words(question)
            if telling and len(words(answer)) <= _BRIEF_WORDS and holds(sentence, [answer]):
                found[number].setdefault(sentence, Probe(question, (answer,)))
        return [list(own.values())[:count] for own in found]

    def unrelated(self, text: str, count: int) -> list[str]:
        """General questions, up to half of them on words of `text`."""
        requests = about_anything(text, count, self.seed)
        return list(self._questions([requests], "unrelated questions")[0])

    def _questions(self, groups: Sequence[Sequence[Request]], unit: str) -> list[tuple[str, ...]]:
        requests = [request for group in groups for request in group]
        replies = iter(generate(self.model, self.tokenizer, requests, self.progress, unit))
        written = [[question_of(x, next(replies).text) for x in group] for group in groups]
        return [tuple(dict.fromkeys(filter(None, own))) for own in written]
