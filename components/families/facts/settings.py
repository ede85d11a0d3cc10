"""What a rehearsal is made of. Importing this does not import torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RehearsalSettings:
    """The counts are per fact. `cortex.rehearse` documents each setting."""

    questions: int = 18
    recasts: int = 0
    proposals: int = 6
    temperature: float = 0.9
    same_subject: int = 8
    other_subjects: int = 12
    fragments: int = 0
    nearby_tokens: int = 14
    given_answers: bool = False
    seed: int = 0
