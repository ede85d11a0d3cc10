"""LAMBADA: would greedy generation write a passage's last word?"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from retentia.components.data.columns import Columns
from retentia.components.data.table import Row
from retentia.components.evaluation.suites.interface import Solved, Suite
from retentia.components.evaluation.suites.item import SuiteItem
from retentia.components.evaluation.task import Attempt

if TYPE_CHECKING:
    from retentia.components.evaluation.suites.asking import SuiteRunner


def _read(row: Row) -> list[SuiteItem]:
    passage, _, word = row.required("text").rpartition(" ")
    if not passage.strip() or not word.strip():
        raise row.error("a passage must end with a space and then the word to predict.")
    return [SuiteItem(passage, word)]


def _score(runner: SuiteRunner, items: Sequence[SuiteItem], _: Solved) -> list[list[Attempt]]:
    found = runner.likelihoods(
        items, [x.question for x in items], [[f" {x.answer}"] for x in items]
    )
    return [[Attempt(float(x.greedy), f"log p = {x.log_probability:.4f}")] for (x,) in found]


SUITE = Suite((Columns(("text",)),), _read, _score, verbatim=True)
