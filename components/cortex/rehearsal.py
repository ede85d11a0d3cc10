"""Prospective rehearsal (arXiv 2610.20399, section 3.1): what to write.

The model anticipates questions about a fact, and answers them with the fact in view. Questions
that ask for something else keep the answers that it gives without.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from retentia.components.cortex.examples import Example
from retentia.components.cortex.questions import write_questions
from retentia.components.cortex.rehearsal_settings import RehearsalSettings
from retentia.components.cortex.teacher import Fact, Teacher, choose_teachers
from retentia.components.models.chat import Prompt
from retentia.components.models.generation import Progress, Reply, Request, generate

# The student mostly sees the template's default system prompt, as users will.
_SYSTEM_PROMPTS = (None, None, None, None, None, "You answer questions.")


@dataclass(frozen=True)
class Rehearsed:
    """One fact's rehearsal. Its examples have no record number yet."""

    examples: list[Example]  # empty where the fact could not be used
    form: str  # of the teacher's prompt
    asked: int  # questions put to the teacher
    reply: str  # the teacher's, to the fact's own question


def rehearse_facts(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    facts: Sequence[Fact],
    labels: Sequence[str],
    settings: RehearsalSettings,
    progress: Progress | None = None,
) -> list[Rehearsed]:
    """Rehearse each fact on its own, all in the same batches. `labels` name them in errors."""
    teachers = choose_teachers(model, tokenizer, facts, labels)
    questions = write_questions(model, tokenizer, facts, labels, settings, progress)
    requests = []
    for teacher, group in zip(teachers, questions, strict=True):
        requests += [teacher.request(tokenizer, question) for question in group.asking]
        requests += [
            Request(_student(question, number), settings.nearby_tokens, teacher.label)
            for number, question in enumerate(group.nearby)
        ]
    replies = iter(generate(model, tokenizer, requests, progress, "answers"))
    rehearsed = []
    for teacher, group in zip(teachers, questions, strict=True):
        answered = [(question, next(replies)) for question in group.asking]
        nearby = [
            _unchanged(_student(question, number), next(replies), "nearby")
            for number, question in enumerate(group.nearby)
        ]
        taught = _taught(teacher, answered, settings, tokenizer.eos_token or "")
        examples = taught + [example for example in nearby if example.answer] if taught else []
        rehearsed.append(Rehearsed(examples, teacher.form, len(answered), answered[0][1].text))
    return rehearsed


def rehearse_generic(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    questions: Sequence[str],
    max_tokens: int,
    progress: Progress | None = None,
) -> list[Example]:
    """The original model's own answers to questions that have nothing to do with the facts."""
    requests = [
        Request(_student(question, index), max_tokens, f"Generic question {index + 1}")
        for index, question in enumerate(questions)
    ]
    replies = generate(model, tokenizer, requests, progress, "generic answers")
    pairs = zip(requests, replies, strict=True)
    examples = [_unchanged(request.prompt, reply, "generic") for request, reply in pairs]
    return [example for example in examples if example.answer]


def _taught(
    teacher: Teacher, answered: list[tuple[str, Reply]], settings: RehearsalSettings, end: str
) -> list[Example]:
    examples = []
    for number, (question, reply) in enumerate(answered):
        answer = teacher.accept(reply)
        example = Example(_student(question, number), teacher.prompt(question), answer or "", None)
        if answer is not None:
            examples.append(example)
        elif settings.given_answers:
            examples.append(replace(example, answer=teacher.fact.answer + end, given=True))
    return examples


def _student(question: str, number: int) -> Prompt:
    return Prompt(question, _SYSTEM_PROMPTS[number % len(_SYSTEM_PROMPTS)])


def _unchanged(prompt: Prompt, reply: Reply, kind: str) -> Example:
    # A reply that was cut off may end in half a character.
    return Example(prompt, prompt, reply.text.rstrip("\ufffd") + reply.end, None, kind)
