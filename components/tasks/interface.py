"""What a task is: a frozen dataclass of options that draws examples. No torch is imported."""

from collections.abc import Sequence
from random import Random
from typing import ClassVar, NamedTuple

TRAIN, VALIDATION = "train", "validation"


class Example(NamedTuple):
    """A label for each input word; None where nothing is asked."""

    inputs: Sequence[str]
    labels: Sequence[str | None]


class Task:
    tests: ClassVar[tuple[str, ...]] = ("accuracy",)  # the test sets, named as their metrics
    train_count: ClassVar[int] = 12_800
    test_count: ClassVar[int] = 1_280
    whole: ClassVar[bool] = False  # an example counts only if all its labels are right
    decoded: ClassVar[bool] = False  # every label is decoded from the last position's vector

    def words(self) -> list[str]:
        """The vocabulary of inputs and labels. No word holds white space."""
        raise NotImplementedError

    def draw(self, random: Random, split: str) -> Example:
        """An example for `TRAIN`, `VALIDATION` or one of the `tests`."""
        raise NotImplementedError
