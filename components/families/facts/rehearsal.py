"""Prospective rehearsal (arXiv 2610.20399, section 3.1): what to write.

The model anticipates questions about a fact, and answers them with the fact in view. Questions
that ask for something else keep the answers that it gives without.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from random import Random

from transformers import PreTrainedTokenizerBase

from retentia.components.data.attributes import (
    asked_for,
    gist,
    may_ask_for,
    parse_attributes,
    with_placeholder,
)
from retentia.components.data.examples import Example
from retentia.components.data.records import Record
from retentia.components.data.surroundings import parse_surroundings
from retentia.components.data.wording import STAND_INS, find_subject
from retentia.components.families.facts.questions import Questions, write_questions
from retentia.components.families.facts.screening import screened_pairs
from retentia.components.families.facts.settings import RehearsalSettings
from retentia.components.families.facts.teacher import FORMS, Teacher, choose_teachers
from retentia.components.families.negatives import negatives
from retentia.components.families.writer import Writer
from retentia.components.models.chat import Chat, end_of_turn
from retentia.components.models.generation import ChatModel, Request


@dataclass(frozen=True)
class Rehearsed:
    """One fact's rehearsal. Its examples have no record number yet."""

    examples: list[Example]  # empty where the fact could not be used
    form: str  # of the teacher's prompt
    asked: int  # questions put to the teacher
    reply: str  # the teacher's, to the fact's own question
    bare: dict[str, str]  # for each turn of the user's, the question in it


def rehearse_facts(
    lm: ChatModel,
    facts: Mapping[int, Record],
    settings: RehearsalSettings,
    writer: Writer | None = None,
    checker: Writer | None = None,  # screens the pairs in place of `lm`
) -> list[Rehearsed]:
    """Rehearse each fact on its own, all in the same batches. They go by their positions."""
    teachers = list(choose_teachers(lm, facts, settings.teacher).values())
    questions = write_questions(writer or lm, facts, settings, trusted=writer is not None)
    screened = []
    if settings.retries is not None:
        screened = screened_pairs(lm, teachers, settings, writer or lm, checker or lm)
        questions = [replace(x, asking=[*y]) for x, y in zip(questions, screened, strict=True)]
    plans = [_Plan(x.fact, own, settings) for x, own in zip(teachers, questions, strict=True)]
    asking, nearby = [], []
    for teacher, group, plan in zip(teachers, questions, plans, strict=True):
        asking.append([] if screened else [teacher.request(lm.tokenizer, x) for x in group.asking])
        # A contrast only has to show where the answer's first token does not belong.
        kinds = (plan.nearby, settings.nearby_tokens), (plan.contrasts, 1)
        nearby.append([Request(x, size, teacher.label) for own, size in kinds for _, x in own])
    requests = [x for pair in zip(asking, nearby, strict=True) for own in pair for x in own]
    replies = iter(lm.generate(requests, "answers"))
    end = _end(lm.tokenizer)
    rehearsed: list[Rehearsed] = []
    for teacher, group, near, plan in zip(teachers, questions, nearby, plans, strict=True):
        answered = screened.pop(0) if screened else {x: next(replies) for x in group.asking}
        kept = negatives(near, list(islice(replies, len(near))), "nearby")
        accept = teacher.accept if settings.retries is None else lambda x: x.text.rstrip("\ufffd")
        answers = {question: accept(reply) for question, reply in answered.items()}
        taught = [
            Example(chat, teacher.prompt(x), (y or teacher.fact.answer) + end, None, given=not y)
            for x, chat in plan.asking
            if (y := answers[x]) or settings.given_answers
        ]
        bare = {
            chat.user: question for question, chat in plan.asking + plan.nearby + plan.contrasts
        }
        examples, reply = taught + kept if taught else [], answered[group.asking[0]].text
        rehearsed.append(Rehearsed(examples, teacher.form, len(answered), reply, bare))
    return rehearsed


class _Plan:
    """A fact's questions, each with a chat in which the student meets it."""

    def __init__(self, fact: Record, questions: Questions, settings: RehearsalSettings) -> None:
        around, draws = (
            parse_surroundings(settings.chats),
            Random(f"{settings.seed} {fact.question}"),
        )
        openings = around.openings(draws)
        subject, others = find_subject(fact.question, fact.subject), questions.same_subject
        if around.earlier and subject and others:
            # People ask one fact after another: about the same subject, or about another.
            first, second = draws.choices([x for x in others if x.endswith("?")] or others, k=2)
            earlier = [
                first,
                second.replace(subject, draws.choice(STAND_INS)),
                *questions.other_subjects[1:2],
            ]
            replies = draws.sample([*STAND_INS, *map(str, range(1880, 2020, 17))], len(earlier))
            replies = [reply + draws.choice(["", "."]) for reply in replies]
            openings += map(Chat.from_turns, zip(earlier, replies, strict=True))

        def placed(asked: Sequence[str], openings: Sequence[Chat]) -> list[tuple[str, Chat]]:
            return list(zip(asked, around.around(asked, openings, draws), strict=True))

        # Half of the questions about other subjects are worded just like the fact's own, and would
        # outweigh it. So it comes once more for every six that teach the fact.
        own, *others = questions.asking
        count = len(questions.asking)
        if around.earlier:  # a fact that has few wordings gets more chats for each
            count = max(count, settings.questions + settings.recasts)
        asked = [*islice(cycle([*others, own]), count - 1), *[own] * (count // 6)]
        shuffled = [
            x for _ in asked[:: len(openings)] for x in draws.sample(openings, len(openings))
        ]
        self.asking = [(own, Chat.of(own)), *placed(asked, shuffled)]
        self.nearby = placed([*questions.same_subject, *questions.other_subjects], openings)
        # Contrasts are asked bare, and so are some wordings, or bareness would tell them apart.
        self.contrasts = _bare(questions.contrasts, self.nearby)
        wordings = _bare(questions.asking, self.asking)
        self.asking += draws.sample(wordings, min(len(wordings), len(self.contrasts) // 2))
        if not around.follow:
            return
        # What follows an answer is answered afresh, and an earlier question leaves the fact alone.
        answered = Chat.from_turns([own, fact.answer])
        kinds = around.follow, questions.other_subjects, *[questions.same_subject] * 2
        later = [draws.choice(x) for x in islice(cycle(filter(None, kinds)), settings.follow_ups)]
        self.nearby += placed(later, [answered])


def _bare(questions: Sequence[str], placed: Sequence[tuple[str, Chat]]) -> list[tuple[str, Chat]]:
    """Each question as a chat of its own, unless it is among `placed` so."""
    return [pair for x in questions if (pair := (x, Chat.of(x))) not in placed]


def without_taught(
    facts: Sequence[Record],
    rehearsed: Sequence[Rehearsed],
    settings: RehearsalSettings,
    *,
    sequential: bool = False,
) -> list[list[Example]]:
    """Each fact's examples, less those that would give another of the facts a wrong reply.

    In a sequence only earlier facts count, and a fact may take their questions over.
    """
    attributes = parse_attributes(settings.attributes)
    subjects = [find_subject(fact.question, fact.subject) for fact in facts]
    asked = defaultdict(list)
    place = {id(fact): index for index, fact in enumerate(facts)}
    for fact, subject in zip(facts, subjects, strict=True):
        if subject:
            asked[subject].append((fact, with_placeholder(fact.question, subject)))

    def is_taught(question: str, own: Record) -> bool:
        return any(
            may_ask_for(with_placeholder(question, subject), other, attributes)
            for subject in asked
            if subject in question
            for fact, other in asked[subject]
            if fact is not own and not (sequential and place[id(fact)] > place[id(own)])
        )

    def is_contested(question: str, own: Record, subject: str | None) -> bool:
        """Whether it is a recast that asks for another fact's attribute as well."""
        rivals = [x for fact, x in asked.get(subject or "", ()) if fact.answer != own.answer]
        if not (subject and rivals):
            return False
        new, old = (with_placeholder(x, subject) for x in (question, own.question))
        attribute = asked_for(new, attributes) if gist(new) != gist(old) else None
        return attribute is not None and any(asked_for(x, attributes) is attribute for x in rivals)

    def stays(example: Example, question: str, own: Record, subject: str | None) -> bool:
        if example.kind == "fact":
            return sequential or not is_contested(question, own, subject)
        return not is_taught(question, own)

    return [
        [x for x in own.examples if stays(x, own.bare[x.student.user], fact, subject)]
        for fact, subject, own in zip(facts, subjects, rehearsed, strict=True)
    ]


def _end(tokenizer: PreTrainedTokenizerBase) -> str:
    end = end_of_turn(tokenizer)
    return "" if end is None else str(tokenizer.convert_ids_to_tokens(end))


class Answerer:
    """Rehearses a fact without nearby examples, for an editor that does so in each edit."""

    def __init__(self, lm: ChatModel, questions: int, proposals: int, seed: int) -> None:
        self._lm = lm
        self._settings = RehearsalSettings(questions=questions, proposals=proposals, seed=seed)

    def request(self, index: int, fact: Record) -> Request:
        """The first that the teacher gets. `index` is the position of the fact's record."""
        teacher = Teacher(fact, next(iter(FORMS)), f"Record {index + 1}")
        return teacher.request(self._lm.tokenizer, fact.question)

    def examples(self, index: int, fact: Record) -> list[Example]:
        """The replies that hold the fact, under the first form of prompt that gives any."""
        (questions,) = write_questions(self._lm, {index: fact}, self._settings)
        end = _end(self._lm.tokenizer)
        for teacher in (Teacher(fact, form, f"Record {index + 1}") for form in FORMS):
            requests = [teacher.request(self._lm.tokenizer, x) for x in questions.asking]
            replies = self._lm.generate(requests, "answers")
            if examples := [
                Example(Chat.of(question), teacher.prompt(question), answer + end, index)
                for question, reply in zip(questions.asking, replies, strict=True)
                if (answer := teacher.accept(reply))
            ]:
                return examples
        return []


class Coverage:
    """What the saved examples teach of each fact. It numbers records from 1, as people do."""

    def __init__(
        self, facts: Sequence[Record], rehearsed: Sequence[Rehearsed], saved: Sequence[Example]
    ) -> None:
        self._facts, self._rehearsed = facts, rehearsed
        self._teaching = [example for example in saved if example.kind == "fact"]
        self._given = sum(example.given for example in self._teaching)
        self._own: dict[int | None, list[Example]] = defaultdict(list)
        for example in dict.fromkeys(self._teaching):
            self._own[example.record].append(example)
        self._unusable = [index for index in range(len(facts)) if not self._own[index]]

    def counts(self) -> dict[str, int]:
        return {
            "facts_rehearsed": len(self._facts) - len(self._unusable),
            "facts_unusable": len(self._unusable),
            "given_examples": self._given,
        }

    def samples(self) -> Iterator[dict[str, object]]:
        for index, (fact, made) in enumerate(zip(self._facts, self._rehearsed, strict=True)):
            yield {
                "record": index + 1,
                "question": fact.question,
                "answer": fact.answer,
                "usable": bool(own := self._own[index]),
                "teacher_form": made.form,
                "teacher_reply": made.reply,
                "asked": made.asked,
                "kept": len(own),
                "given": sum(example.given for example in own),
                "questions": [example.student.user for example in own],
            }

    def notes(self, given_answers: bool) -> Iterator[str]:
        if unusable := self._unusable:
            listed = "; ".join(f"record {i + 1} ({self._facts[i].question})" for i in unusable)
            yield (
                f"Rehearsal could not use {len(unusable)} of {len(self._facts)} facts, as the "
                f"model misses the answer even with the fact in view: {listed}. They are not "
                "taught, and still count in the scores. `given_answers: true` teaches them anyway."
            )
        if given_answers:
            yield (
                f"given_answers is on: {self._given} of {len(self._teaching)} "
                "fact examples train on the given answer, where the teacher missed it. That "
                "lifts CR's numerator alone."
            )
