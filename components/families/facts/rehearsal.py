"""Prospective rehearsal (arXiv 2610.20399, section 3.1): what to write.

The model anticipates questions about a fact, and answers them with the fact in view. Questions
that ask for something else keep the answers that it gives without.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from retentia.components.data.examples import Example
from retentia.components.data.holdout import without_held_out
from retentia.components.data.records import Probe, Record
from retentia.components.families.facts.questions import write_questions
from retentia.components.families.facts.settings import RehearsalSettings
from retentia.components.families.facts.teacher import Teacher, choose_teachers
from retentia.components.models.chat import Chat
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
    facts: Sequence[Record],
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


def _student(question: str, number: int) -> Chat:
    return Chat.of(question, _SYSTEM_PROMPTS[number % len(_SYSTEM_PROMPTS)])


def _unchanged(prompt: Chat, reply: Reply, kind: str) -> Example:
    # A reply that was cut off may end in half a character.
    return Example(prompt, prompt, reply.text.rstrip("\ufffd") + reply.end, None, kind)


@dataclass(frozen=True)
class Rehearsal:
    """The examples to train on. Its reports number records from 1, as people do."""

    examples: list[Example]
    edits: Sequence[Record]
    rehearsed: Sequence[Rehearsed]
    withheld: int  # examples that were too like a test question, or contradicted a fact

    def unusable(self) -> list[int]:
        """The positions of the edits that no example teaches."""
        taught = {example.record for example in self.examples if example.kind == "fact"}
        return [index for index in range(len(self.edits)) if index not in taught]

    def counts(self) -> dict[str, int]:
        kinds = Counter(example.kind for example in self.examples)
        unusable = len(self.unusable())
        return {
            "facts_rehearsed": len(self.edits) - unusable,
            "facts_unusable": unusable,
            "fact_examples": kinds["fact"],
            "nearby_examples": kinds["nearby"],
            "generic_examples": kinds["generic"],
            "given_examples": sum(example.given for example in self.examples),
            "withheld_examples": self.withheld,
        }

    def samples(self) -> Iterator[dict[str, object]]:
        """A row per record."""
        taught: list[list[Example]] = [[] for _ in self.edits]
        for example in self.examples:
            if example.kind == "fact" and example.record is not None:
                taught[example.record].append(example)
        taught = [list(dict.fromkeys(examples)) for examples in taught]
        for index, (edit, rehearsed) in enumerate(zip(self.edits, self.rehearsed, strict=True)):
            yield {
                "record": index + 1,
                "question": edit.question,
                "answer": edit.answer,
                "usable": bool(taught[index]),
                "teacher_form": rehearsed.form,
                "teacher_reply": rehearsed.reply,
                "asked": rehearsed.asked,
                "kept": len(taught[index]),
                "given": sum(example.given for example in taught[index]),
                "questions": [example.student.user for example in taught[index]],
            }

    def notes(self, given_answers: bool) -> Iterator[str]:
        """What the user must be told."""
        if unusable := self.unusable():
            listed = "; ".join(f"record {i + 1} ({self.edits[i].question})" for i in unusable)
            yield (
                f"Rehearsal could not use {len(unusable)} of {len(self.edits)} facts, as the "
                f"model misses the answer even with the fact in view: {listed}. They are not "
                "taught, and still count in the scores. `given_answers: true` teaches them anyway."
            )
        if given_answers:
            counts = self.counts()
            yield (
                f"given_answers is on: {counts['given_examples']} of {counts['fact_examples']} "
                "fact examples train on the given answer, where the teacher missed it. That "
                "lifts CR's numerator alone."
            )


def assemble(
    edits: Sequence[Record],
    rehearsed: Sequence[Rehearsed],
    generic: Sequence[Example],
    probes: Sequence[Probe],
    *,
    sequential: bool = False,
) -> Rehearsal:
    """Number each fact's examples, add the generic ones, and take out what is held out.

    With `sequential`, no example depends on a later record.
    """
    numbered = [x for i, fact in enumerate(rehearsed) for x in _numbered(fact, i, edits[i])]
    if sequential:
        own = (in_sequence(fact, edits[: i + 1], probes) for i, fact in enumerate(rehearsed))
        examples = [x for group in own for x in group] + without_held_out(generic, [], probes)
    else:
        examples = without_held_out([*numbered, *generic], edits, probes)
    return Rehearsal(examples, edits, rehearsed, len(numbered) + len(generic) - len(examples))


def in_sequence(fact: Rehearsed, edits: Sequence[Record], probes: Sequence[Probe]) -> list[Example]:
    """The examples of the last of `edits`, without what those and the probe hold out."""
    return without_held_out(_numbered(fact, len(edits) - 1, edits[-1]), edits, probes)


def _numbered(fact: Rehearsed, record: int, edit: Record) -> list[Example]:
    return [replace(x, record=record) for x in _with_repeats(fact.examples, edit.question)]


def _with_repeats(examples: list[Example], question: str) -> list[Example]:
    """The record's own question comes once more for every six examples that teach the fact.

    Half of the examples about other subjects are worded just like it, and would outweigh it.
    """
    taught = [example for example in examples if example.kind == "fact"]
    own = [example for example in taught if example.student.user == question]
    return examples + own * (len(taught) // 6)
