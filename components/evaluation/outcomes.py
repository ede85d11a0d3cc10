"""An item with its replies under each condition."""

from collections.abc import Sequence
from dataclasses import dataclass

from retentia.components.data.matching import holds
from retentia.components.data.messages import Note
from retentia.components.data.records import Record, statement
from retentia.components.evaluation.items import Item

CONDITIONS = ("vanilla", "context", "updated")


@dataclass(frozen=True)
class Baseline:
    """The original model's replies."""

    vanilla: str
    context: str | None  # None for a retention item


@dataclass(frozen=True)
class Outcome:
    """An item's replies before and after the edit."""

    item: Item
    baseline: Baseline
    updated: str
    written_for: int | None = None  # under the single protocol, the record whose model replied

    def reply(self, condition: str) -> str | None:
        replies = (self.baseline.vanilla, self.baseline.context, self.updated)
        return replies[CONDITIONS.index(condition)]

    def right(self, condition: str) -> bool | None:
        reply = self.reply(condition)
        return None if reply is None else holds(reply, self.item.answers)

    def sample(self) -> dict[str, object]:
        """One JSON object. It numbers records from 1, as people do."""
        record = self.written_for if self.item.record is None else self.item.record
        return {
            "facet": self.item.facet,
            "record": None if record is None else record + 1,
            **({} if self.item.case is None else {"case": self.item.case + 1}),
            "question": self.item.question,
            "expected": self.item.answers[0],
            "aliases": list(self.item.answers[1:]),
            **{condition: self.reply(condition) for condition in CONDITIONS},
            **{f"{condition}_right": self.right(condition) for condition in CONDITIONS},
        }


def answerable(outcomes: Sequence[Outcome], edits: Sequence[Record], note: Note) -> list[Outcome]:
    """Without the multi-hop questions that rest on an edit which the asked model does not hold."""
    single = any(outcome.written_for is not None for outcome in outcomes)
    scored = {x.item.record for x in outcomes if x.item.record is not None}
    held = set() if single else {statement(edits[record]) for record in scored}
    lacking = {
        (record, case)
        for record in scored
        for case, own in enumerate(edits[record].multi_hop)
        if not held.issuperset(map(statement, own.others))
    }
    if lacking:
        why = "each model holds one edit" if single else "one is superseded or not yet taught"
        note(f"{len(lacking)} multi-hop cases are not scored: they need several edits, and {why}.")
    return [x for x in outcomes if (x.item.record, x.item.case) not in lacking]
