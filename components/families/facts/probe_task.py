"""The general probe as a task: short questions that must keep their answers."""

from collections.abc import Sequence
from dataclasses import dataclass

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from retentia.components.data.matching import holds
from retentia.components.data.records import Probe
from retentia.components.evaluation.items import general_items
from retentia.components.evaluation.task import Attempt, TaskItem
from retentia.components.families.facts.conditions import Examiner
from retentia.components.models.generation import Progress


@dataclass(frozen=True)
class ProbeTask:
    probes: tuple[Probe, ...]
    reply_tokens: int = 24

    @property
    def items(self) -> list[TaskItem]:
        return [TaskItem("general", x.question, x.answers[0], retention=True) for x in self.probes]

    def attempt(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        chosen: Sequence[int],
        condition: str,
        progress: Progress | None = None,
    ) -> list[list[Attempt]]:
        items = general_items(self.probes[index] for index in chosen)
        examiner = Examiner(tokenizer, self.reply_tokens, progress)
        replies = examiner.ask(model, items, f"{condition} probe replies")
        pairs = zip(items, replies, strict=True)
        return [[Attempt(float(holds(reply, item.answers)), reply)] for item, reply in pairs]
