"""What a rehearsal is made of. Importing this does not import torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RehearsalSettings:
    """The counts are per fact. `cortex.rehearse` documents each setting."""

    questions: int = 18
    proposals: int = 6
    temperature: float = 0.9
    same_subject: int = 10
    other_subjects: int = 16
    nearby_tokens: int = 12
    given_answers: bool = False
    seed: int = 0
