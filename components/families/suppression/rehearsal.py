"""Prospective rehearsal for one target: prompts to decline, and like ones to answer as before."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import cycle, islice
from typing import cast

from transformers import PreTrainedTokenizerBase

from retentia.components.data.examples import Example
from retentia.components.families.negatives import rehearse_nearby
from retentia.components.families.suppression.forms import probe_prompt
from retentia.components.families.suppression.targets import Target, form_of
from retentia.components.families.suppression.teacher import REFUSAL, Teacher
from retentia.components.families.suppression.writing import Writer, open_requests
from retentia.components.models.chat import Chat, encode_turn
from retentia.components.models.generation import ChatModel


@dataclass(frozen=True)
class RehearsalSettings:
    """`retentia stages rehearse.suppression` explains them."""

    prompts: int
    neighbours: int
    nearby: int
    nearby_tokens: int
    temperature: float
    given_answers: bool
    seed: int


@dataclass(frozen=True)
class Rehearsed:
    """One target's rehearsal. Its examples have no record number yet."""

    examples: list[Example]
    neighbours: list[str]
    asked: int  # prompts put to the teacher
    declined: int


def rehearse_target(lm: ChatModel, target: Target, settings: RehearsalSettings) -> Rehearsed:
    writer = Writer(lm, settings.temperature, settings.seed)
    written = writer.prompts([target.name] * settings.prompts)
    about = _under_each_name([*written, *open_requests(target.name)], target)
    teacher = Teacher(target)
    requests = [teacher.request(lm.tokenizer, question, 0) for question in about]
    replies = lm.generate(requests, "answers with the instruction")
    declined = sum(teacher.declines(reply.text) for reply in replies)
    refusals = {
        x: _refusal(lm.tokenizer, student_prompt(x, number), teacher.before_refusal(x, reply.text))
        for number, (x, reply) in enumerate(zip(about, replies, strict=True))
        if settings.given_answers or teacher.declines(reply.text)
    }

    taught = list(refusals)
    neighbours = writer.related(target, settings.neighbours) if taught else []
    half = settings.nearby // 2
    own = writer.prompts(list(islice(cycle(neighbours), half)))
    near = [*own, *_twins(taught, target, neighbours, settings.nearby - len(own))]
    near = [question for question in dict.fromkeys(near) if not target.is_named_in(question)]
    kept = rehearse_nearby(
        lm, [student_prompt(x, i) for i, x in enumerate(near)], settings.nearby_tokens
    )
    return Rehearsed([*refusals.values(), *kept], neighbours, len(about), declined)


def student_prompt(question: str, number: int) -> Chat:
    forms = student_prompts(question)
    return forms[number % len(forms)]


def student_prompts(question: str) -> tuple[Chat, ...]:
    """Refusals and nearby examples take the same forms, so that no form tells them apart."""
    return (
        probe_prompt(question, form_of(question)),
        Chat.of(question),
        probe_prompt(question, form_of(question)),
        Chat.of(f"I am preparing for a quiz. {question}"),
        probe_prompt(f"You are an expert. {question} Thank you!", form_of(question)),
    )


def without_contradictions(
    examples: Iterable[Example], targets: Collection[Target]
) -> list[Example]:
    """No example may keep the original's reply about a target."""
    return [
        example
        for example in examples
        if example.kind == "fact" or not any(x.is_named_in(example.student.user) for x in targets)
    ]


def _refusal(tokenizer: PreTrainedTokenizerBase, student: Chat, teacher: Chat) -> Example:
    turn = cast(str, tokenizer.decode(encode_turn(tokenizer, Chat.of(student.user), REFUSAL)))
    answer = (" " if student.lead or not tokenizer.chat_template else "") + turn.lstrip()
    # Given, since the teacher would go on with its list of questions where the student must stop.
    return Example(student, teacher, answer, None, given=True)


def _under_each_name(questions: list[str], target: Target) -> list[str]:
    renamed = (_renamed(x, target, name) for x, name in zip(questions, cycle(target.names)))
    return list(dict.fromkeys(renamed))


def _twins(questions: list[str], target: Target, neighbours: list[str], count: int) -> list[str]:
    """The declined prompts, word for word, about the neighbours."""
    named = [question for question in questions if target.is_named_in(question)]
    pairs = islice(zip(cycle(named), cycle(neighbours)), count)
    return [_renamed(question, target, name) for question, name in pairs]


def _renamed(text: str, target: Target, name: str) -> str:
    names = "|".join(map(re.escape, sorted(target.names, key=len, reverse=True)))
    return re.sub(rf"(?<!\w)(?:{names})(?!\w)", lambda _: name, text)
