"""A suite's items as a task, all of which count in RR."""

from collections.abc import Sequence
from dataclasses import dataclass

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from retentia.components.evaluation.suites.asking import Asker, Manner
from retentia.components.evaluation.suites.selection import Selection
from retentia.components.evaluation.suites.table import find_suite
from retentia.components.evaluation.task import Attempt, TaskItem
from retentia.components.models.generation import Progress


@dataclass(frozen=True)
class SuiteTask:
    selection: Selection
    manner: Manner

    @property
    def items(self) -> list[TaskItem]:
        return [
            TaskItem(self.selection.name, x.question, x.answer, retention=True, chance=x.chance)
            for x in self.selection.items
        ]

    def attempt(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        chosen: Sequence[int],
        condition: str,
        progress: Progress | None = None,
    ) -> list[list[Attempt]]:
        selection = self.selection
        if (score := find_suite(selection.suite).score) is None:
            raise ValueError(f"{selection.name} is plain text, and has no right answers.")
        asker = Asker(model, tokenizer, self.manner, progress, f"{condition} {selection.name}")
        return score(asker, [selection.items[index] for index in chosen], selection.solved)
