"""What a rehearsal is made of. Importing this does not import torch."""

from dataclasses import dataclass
from typing import Literal

TeacherForm = Literal["auto", "system"]


@dataclass(frozen=True)
class RehearsalSettings:
    """The counts are per fact. `cortex.rehearse` documents each setting."""

    questions: int = 12
    recasts: int = 16
    proposals: int = 4
    temperature: float = 0.9
    same_subject: int = 52
    other_subjects: int = 8
    follow_ups: int = 12
    fragments: int = 0
    nearby_tokens: int = 10
    given_answers: bool = False
    teacher: TeacherForm = "auto"
    retries: int | None = None
    answer_tokens: int = 128
    seed: int = 0
    attributes: str = ""  # the text of an attributes file
    chats: str = ""  # and of a chats file
