"""What a suite is: how its rows are read, and how a model is scored on them.

A suite's module imports no torch, so that its files can be checked while a spec is planned.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from retentia.components.data.columns import Columns
from retentia.components.data.table import Row
from retentia.components.evaluation.suites.item import SuiteItem
from retentia.components.evaluation.task import Attempt

if TYPE_CHECKING:
    from retentia.components.evaluation.suites.asking import SuiteRunner

Solved = Mapping[str, Sequence[SuiteItem]]  # by topic: the examples that open a prompt
Scorer = Callable[["SuiteRunner", Sequence[SuiteItem], Solved], list[list[Attempt]]]


@dataclass(frozen=True)
class Suite:
    layouts: tuple[Columns, ...]
    read: Callable[[Row], Iterable[SuiteItem]]  # `topic` and `place` are filled in where empty
    score: Scorer | None  # None for plain text, which has a perplexity and no right answer
    has_topics: bool = False  # a file's name is its items' topic
    takes_examples: bool = False
    runs_code: bool = False
    verbatim: bool = False  # white space around a text is part of the prompt, and is kept
