"""A suite's items as a task, all of which count in RR."""

from collections.abc import Sequence
from dataclasses import dataclass

from retentia.components.evaluation.suites.asking import SuiteRunner, SuiteSettings
from retentia.components.evaluation.suites.selection import Selection
from retentia.components.evaluation.suites.table import find_suite
from retentia.components.evaluation.task import Attempt, EvalItem, EvalTask
from retentia.components.models.generation import ChatModel


@dataclass(frozen=True)
class SuiteTask(EvalTask):
    selection: Selection
    settings: SuiteSettings

    @property
    def items(self) -> list[EvalItem]:
        return [
            EvalItem(self.selection.name, x.question, x.answer, retention=True, chance=x.chance)
            for x in self.selection.items
        ]

    def attempt(self, lm: ChatModel, chosen: Sequence[int], condition: str) -> list[list[Attempt]]:
        selection = self.selection
        if (score := find_suite(selection.suite).score) is None:
            raise ValueError(f"{selection.name} is plain text, and has no right answers.")
        runner = SuiteRunner(lm, self.settings, f"{condition} {selection.name}")
        return score(runner, [selection.items[index] for index in chosen], selection.solved)
