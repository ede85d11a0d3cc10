"""Scoring a sequence as it goes: when, on which facts, and what that shows by age."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from retentia.components.data.records import Record, still_valid
from retentia.components.evaluation.comparison import ItemResult

_AGED_FACETS = ("efficacy", "paraphrase")


def plan_checkups(
    edits: Sequence[Record], every: int | None, most: int | None
) -> dict[int, list[int]]:
    """The records to ask about, by the number of edits made. The last edit has a checkup too."""
    counts = sorted({*range(every, len(edits), every), len(edits)}) if every else []
    return {count: _spread(still_valid(edits[:count]), most) for count in counts}


def accuracy_by_age(checkups: Mapping[int, Sequence[ItemResult]]) -> dict[int, float]:
    """The share of right replies to questions and paraphrases, by the number of later edits."""
    scores = defaultdict(list)
    for count, results in checkups.items():
        for result in results:
            if result.item.facet in _AGED_FACETS and result.item.record is not None:
                scores[count - 1 - result.item.record].append(result.scores["updated"])
    return {age: fmean(scores[age]) for age in sorted(scores)}


def _spread(records: list[int], most: int | None) -> list[int]:
    """Evenly from the oldest to the newest, which is always among them."""
    if most is None or len(records) <= most:
        return records
    stride = (len(records) - 1) / max(1, most - 1)
    return sorted(records[-1 - round(index * stride)] for index in range(most))
