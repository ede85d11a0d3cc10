"""Scoring a sequence as it goes: when, on which facts, and what that shows by age."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from retentia.components.data.records import Record, still_valid
from retentia.components.evaluation.outcomes import Outcome

_AGED_FACETS = ("efficacy", "paraphrase")


def plan_checkups(
    edits: Sequence[Record], every: int | None, most: int | None
) -> dict[int, list[int]]:
    """The records to ask about, by the number of edits made. The last edit has a checkup too."""
    counts = sorted({*range(every, len(edits), every), len(edits)}) if every else []
    return {count: _spread(still_valid(edits[:count]), most) for count in counts}


def age(outcome: Outcome, count: int) -> int | None:
    """How many edits came after the item's own, once `count` are made."""
    return None if outcome.item.record is None else count - 1 - outcome.item.record


def accuracy_by_age(checkups: Mapping[int, Sequence[Outcome]]) -> dict[int, float]:
    """The share of right replies to questions and paraphrases, pooled over all checkups."""
    marks = defaultdict(list)
    for count, outcomes in checkups.items():
        for outcome in outcomes:
            if outcome.item.facet in _AGED_FACETS and (own := age(outcome, count)) is not None:
                marks[own].append(bool(outcome.right("updated")))
    return {own: fmean(marks[own]) for own in sorted(marks)}


def _spread(records: list[int], most: int | None) -> list[int]:
    """Evenly from the oldest to the newest, which is always among them."""
    if most is None or len(records) <= most:
        return records
    stride = (len(records) - 1) / max(1, most - 1)
    return sorted(records[-1 - round(index * stride)] for index in range(most))
