"""Pairs the student's positions with the teacher's, where the loss compares them."""

from dataclasses import dataclass
from difflib import SequenceMatcher

from transformers import PreTrainedTokenizerBase

from retentia.components.cortex.packing import shared_length
from retentia.components.data.examples import Example, encode_example
from retentia.components.models.chat import Chat, encode_prompt


@dataclass(frozen=True)
class Lesson:
    """An example in tokens. Both sequences lack the answer's last token, which nothing reads."""

    student: tuple[int, ...]
    teacher: tuple[int, ...]
    student_positions: tuple[int, ...]  # where the loss is taken; the answer's come last
    teacher_positions: tuple[int, ...]
    record: int | None = None
    kind: str = "fact"
    given: tuple[int, ...] = ()  # the answer, where its own tokens are the target


def align(
    tokenizer: PreTrainedTokenizerBase,
    example: Example,
    *,
    question: bool,
    answer_tokens: int | None = None,
) -> Lesson:
    """The positions that predict the answer's tokens, and with `question` the question's too."""
    student, teacher, answer = encode_example(tokenizer, example)
    answer = answer[:answer_tokens]
    if not answer:
        raise ValueError(f"The rehearsal's answer to '{example.student.user}' is empty.")
    pairs = [(len(student) - 1 + i, len(teacher) - 1 + i) for i in range(len(answer))]
    if question:
        blank = encode_prompt(
            tokenizer, Chat(example.student.messages[:-1]).then("", example.student.lead)
        )
        pairs = _question_pairs(student, teacher, shared_length(blank, student)) + pairs
    return Lesson(
        student=(*student, *answer[:-1]),
        teacher=(*teacher, *answer[:-1]),
        student_positions=tuple(position for position, _ in pairs),
        teacher_positions=tuple(position for _, position in pairs),
        record=example.record,
        kind="generic" if example.record is None else example.kind,
        given=tuple(answer) if example.given else (),
    )


def _question_pairs(student: list[int], teacher: list[int], start: int) -> list[tuple[int, int]]:
    """The longest run of the student's prompt, from `start` on, that the teacher reads too."""
    # Backwards, to find the last such run: the context may quote the question.
    matcher = SequenceMatcher(None, student[start:][::-1], teacher[::-1], autojunk=False)
    student_back, teacher_back, size = matcher.find_longest_match()
    first, second = len(student) - student_back - size, len(teacher) - teacher_back - size
    return [(first + i, second + i) for i in range(size - 1)]  # each predicts a shared token
