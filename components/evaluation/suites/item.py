"""What every suite's rows are read into."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SuiteItem:
    """A question, a passage or a function to complete."""

    question: str
    answer: str = ""
    choices: tuple[str, ...] = ()
    chance: float = 0.0  # what guessing scores
    topic: str = ""  # MMLU's subject, BBH's task
    place: str = ""  # names it in errors, such as "test.csv, line 3"
