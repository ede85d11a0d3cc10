"""Rehearsal examples: an answer, with the prompts that the student and the teacher see."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from retentia.components.models.chat import Prompt, encode_prompt, encode_reply

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

EXAMPLES_FILE = "examples.jsonl"
FORMAT = 1


@dataclass(frozen=True)
class Example:
    """One thing to distil: the student is to write `answer` as the teacher would."""

    student: Prompt  # without the context
    teacher: Prompt  # with it; the same as the student's where behaviour is to be kept
    answer: str  # exactly as it follows the prompts, with any leading space
    record: int | None  # the edit's position among the edits, from 0; None for a generic example
    kind: str = "fact"  # "fact" teaches; "nearby" and "generic" keep the original's behaviour
    given: bool = False  # the target is the answer's own tokens, not the teacher's distribution


class EncodedExample(NamedTuple):
    """The student reads `student + answer`, and the teacher `teacher + answer`."""

    student: list[int]
    teacher: list[int]
    answer: list[int]


def encode_example(tokenizer: PreTrainedTokenizerBase, example: Example) -> EncodedExample:
    """The tokens of both prompts, and of the answer that they share."""
    return EncodedExample(
        student=encode_prompt(tokenizer, example.student),
        teacher=encode_prompt(tokenizer, example.teacher),
        answer=encode_reply(tokenizer, example.teacher, example.answer),
    )


def save_examples(examples: Iterable[Example], folder: Path) -> None:
    """Write one example a line, for people to read as well."""
    rows = ({"format": FORMAT, **asdict(example)} for example in examples)
    lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    (folder / EXAMPLES_FILE).write_text("".join(lines), encoding="utf-8")


def load_examples(folder: Path) -> list[Example]:
    """Read what `save_examples` wrote."""
    path = folder / EXAMPLES_FILE
    if not path.is_file():
        raise ValueError(
            f"{folder} holds no rehearsal ({EXAMPLES_FILE} is missing). "
            "Point this input at a cortex.rehearse stage."
        )
    with path.open(encoding="utf-8") as lines:
        return [
            _parse(line, f"{path}, line {number}")
            for number, line in enumerate(lines, 1)
            if line.strip()
        ]


def _parse(line: str, place: str) -> Example:
    try:
        row = json.loads(line)
        version = row.pop("format")
        if version <= FORMAT:
            student, teacher = Prompt(**row.pop("student")), Prompt(**row.pop("teacher"))
            return Example(student, teacher, **row)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{place}: not a rehearsal example ({error!r}).") from error
    raise ValueError(
        f"{place}: rehearsal format {version} is newer than this Retentia reads ({FORMAT}). "
        "Upgrade Retentia."
    )
