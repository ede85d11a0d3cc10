"""The questions of a rehearsal: q ~ M(· | I_q, C), filtered, and made up to number by rules."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle, islice

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from retentia.components.cortex.rehearsal_settings import RehearsalSettings
from retentia.components.cortex.teacher import Fact
from retentia.components.cortex.wording import (
    QUESTION_WORDS,
    about_subject,
    content_words,
    find_subject,
    rewordings,
)
from retentia.components.evaluation.matching import holds, words
from retentia.components.models.chat import Prompt
from retentia.components.models.generation import Progress, Request, generate

_INSTRUCTION = "Paraphrase this question in several ways, using different words:"
_OPENINGS = ("", " Which", "", " What")
_SPARE_TOKENS = 8  # by which a proposal may outgrow the question


@dataclass(frozen=True)
class Questions:
    """What to rehearse for one fact."""

    asking: list[str]  # ask for the fact; its own question comes first
    nearby: list[str]  # look like it, but ask for something else


def write_questions(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    facts: Sequence[Fact],
    labels: Sequence[str],
    settings: RehearsalSettings,
    progress: Progress | None = None,
) -> list[Questions]:
    """Questions for each fact, which depend on that fact and the settings alone."""
    drafts = [_drafts(fact, settings) for fact in facts]
    requests = [
        Request(
            prompt,
            len(tokenizer.encode(fact.question)) + _SPARE_TOKENS,
            label,
            settings.temperature,
            seed=f"{settings.seed} {fact.question} {begun} {number}",
            stop=_question_ended,
        )
        for fact, label, (same, other) in zip(facts, labels, drafts, strict=True)
        for group in (same, other)
        for number, (prompt, begun) in enumerate(group)
    ]
    replies = iter(generate(model, tokenizer, requests, progress, "questions"))
    return [
        _select(
            fact,
            [(begun + next(replies).text).strip() for _, begun in same],
            [(begun + next(replies).text).strip() for _, begun in other],
            settings,
        )
        for fact, (same, other) in zip(facts, drafts, strict=True)
    ]


_Drafts = list[tuple[Prompt, str]]  # a prompt, and the begun question that it ends in


def _drafts(fact: Fact, settings: RehearsalSettings) -> tuple[_Drafts, _Drafts]:
    """Prompts for the same question in other words, and for its words about other subjects."""
    passage = f"{fact.passage}\n\n" if fact.passage else ""
    user = f"{passage}{_INSTRUCTION} {fact.question}"
    same = [
        (Prompt(user, lead=f"1. {fact.question}\n2.{opening}"), opening)
        for opening in islice(cycle(_OPENINGS), settings.proposals)
    ]
    subject = find_subject(fact.question, fact.subject)
    begun = (fact.question.partition(subject)[0] if subject else "").strip()
    quiz = Prompt("Write a short quiz question.", lead=f"Question: {begun}".strip())
    return same, [(quiz, begun)] * settings.other_subjects


def _select(
    fact: Fact, proposed: list[str], others: list[str], settings: RehearsalSettings
) -> Questions:
    draws = random.Random(f"{settings.seed} {fact.question}")
    subject = find_subject(fact.question, fact.subject)
    kept = [question for question in proposed if _asks_for(fact, subject, question)]
    # The rules work on the model's wordings as well as on the user's.
    sources = _distinct([fact.question, *kept])
    streams = [rewordings(text, subject, draws) for text in [fact.question, *sources]]
    ruled = [text for texts in zip(*streams, strict=True) for text in texts]
    asking = _distinct([*sources, *ruled])[: settings.questions]
    if subject is None:
        return Questions(asking, [])
    about = islice(about_subject(fact.question, subject, draws), settings.same_subject)
    named = content_words(subject)
    elsewhere = [text for text in others if words(text) and not named <= content_words(text)]
    return Questions(asking, _distinct([*about, *elsewhere]))


def _asks_for(fact: Fact, subject: str | None, question: str) -> bool:
    """Whether a proposal is whole, stays on the subject, and does not give the answer away."""
    if not question.endswith("?") or "\n" in question:
        return False
    if holds(question, fact.answers) and not holds(fact.question, fact.answers):
        return False
    if not holds(question, [subject or fact.question]):
        return False
    # The teacher gives the fact's answer to almost anything, so "where" must not replace "when".
    allowed = {"what", "which", *words(fact.question)}
    if any(char.isdigit() for char in fact.answer):
        allowed.add("when")
    asking = set(words(question)).intersection(QUESTION_WORDS)
    return bool(asking) and asking <= allowed


def _distinct(questions: Iterable[str]) -> list[str]:
    first: dict[tuple[str, ...], str] = {}
    for question in questions:
        first.setdefault(words(question), question)
    return list(first.values())


def _question_ended(text: str) -> bool:
    return "?" in text or "\n" in text
