"""Replies under the three conditions: vanilla, with the context, and updated without it.

All three are greedy free generation with the same limits. Vanilla and updated are asked as users
meet a model: through its chat template, with the default system prompt and no begun reply.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from retentia.components.data.records import Record
from retentia.components.evaluation.items import TARGET_FACETS, Item, edit_items
from retentia.components.evaluation.outcomes import Baseline, Outcome
from retentia.components.families.facts.teacher import Teacher, choose_teachers, jointly
from retentia.components.models.chat import Chat
from retentia.components.models.generation import Progress, Request, generate

Model = PreTrainedModel


@dataclass(frozen=True)
class Examiner:
    """Asks models that share a tokenizer."""

    tokenizer: PreTrainedTokenizerBase
    reply_tokens: int  # what a reply may take beyond the length of the expected answer
    progress: Progress | None = None

    def ask(
        self,
        model: PreTrainedModel,
        items: Sequence[Item],
        unit: str = "replies",
        prompts: Sequence[Chat] | None = None,
    ) -> list[str]:
        """The first paragraph of each reply. By default the prompt is the bare question."""
        requests = [
            Request(prompt, self._limit(item), item.label, stop=_paragraph_ended)
            for item, prompt in zip(
                items, prompts or [Chat.of(item.question) for item in items], strict=True
            )
        ]
        replies = generate(model, self.tokenizer, requests, self.progress, unit)
        return [reply.text.strip().partition("\n\n")[0] for reply in replies]

    def edit_baselines(
        self, model: PreTrainedModel, edits: Sequence[Record], records: Sequence[int]
    ) -> list[list[Baseline]]:
        """For each of `records`, the original model's replies to its `edit_items`."""
        facts = [edits[record].without_tests() for record in records]
        labels = [f"Record {record + 1}" for record in records]
        chosen = choose_teachers(model, self.tokenizer, facts, labels)
        groups = [edit_items(edits[record], record) for record in records]
        items = [item for group in groups for item in group]
        taught = {
            item: _informed_prompt(teacher, edits[record], item)
            for teacher, record, group in zip(chosen, records, groups, strict=True)
            for item in group
            if item.facet in TARGET_FACETS
        }
        informed = self.ask(model, list(taught), "replies with context", list(taught.values()))
        context = dict(zip(taught, informed, strict=True))
        vanilla = zip(items, self.ask(model, items, "vanilla replies"), strict=True)
        baselines = (Baseline(reply, context.get(item)) for item, reply in vanilla)
        return [list(islice(baselines, len(group))) for group in groups]

    def general_baselines(self, model: PreTrainedModel, items: Sequence[Item]) -> list[Baseline]:
        """The original model's replies to the retention probe."""
        return [Baseline(reply, None) for reply in self.ask(model, items, "probe replies")]

    def outcomes(
        self,
        models: Iterable[tuple[Sequence[int] | None, PreTrainedModel]],
        pairs: Sequence[tuple[Item, Baseline]],
    ) -> list[Outcome]:
        """Ask each edited model about its records (None: all), and the whole general probe.

        A record that no model answers for was not written, so the original's replies stand.
        """
        items = [item for item, _ in pairs]
        unwritten = {item.record for item in items}
        outcomes = []
        for records, model in models:
            mine = {item.record for item in items} if records is None else {None, *records}
            unwritten -= mine
            asked = [pair for pair in pairs if pair[0].record in mine]
            owner = None if records is None else records[0]
            unit = "updated replies" if owner is None else f"replies after record {owner + 1}"
            replies = self.ask(model, [item for item, _ in asked], unit)
            outcomes += [
                Outcome(item, baseline, reply, owner)
                for (item, baseline), reply in zip(asked, replies, strict=True)
            ]
        rest = [Outcome(x, old, old.vanilla, None) for x, old in pairs if x.record in unwritten]
        return outcomes + rest

    def _limit(self, item: Item) -> int:
        answer = self.tokenizer.encode(item.answers[0], add_special_tokens=False)
        return len(answer) + self.reply_tokens


def _informed_prompt(teacher: Teacher, edit: Record, item: Item) -> Chat:
    """A multi-hop question has all the facts of its case in view."""
    if item.case is not None:
        facts = [*map(Record.without_tests, edit.multi_hop[item.case].others), teacher.fact]
        teacher = replace(teacher, fact=jointly(facts)[-1])
    return teacher.prompt(item.question)


def _paragraph_ended(text: str) -> bool:
    return "\n\n" in text.lstrip()
