"""The scorer: from items with their attempts under each condition to scores, CR and RR."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from retentia.components.evaluation.rates import (
    MIN_GAP,
    Paired,
    Rate,
    describe,
    rate_consolidation,
    rate_retention,
)
from retentia.components.evaluation.task import Attempt, EvalItem


@dataclass(frozen=True)
class Scoring:
    """What differs from one family's comparison to another's.

    Args:
        min_gap: The least gain from the context that CR is divided by.
        baselines: The conditions besides `vanilla` under which the original tries target items.
        lower_is_better: On target items.
        rates: The facets of each rate, all of them forms of CR but `rr`. By default `cr` has every
            target facet and `rr` every other. A rate that would repeat `cr` is left out.
        by_record: Resample a record's items together, as they succeed and fail together. That
            takes many records.
    """

    min_gap: float = MIN_GAP
    baselines: tuple[str, ...] = ("context",)
    lower_is_better: bool = False
    rates: Mapping[str, Sequence[str]] | None = None
    by_record: bool = False


@dataclass(frozen=True)
class ItemResult:
    item: EvalItem
    attempts: Mapping[str, Sequence[Attempt]]  # by condition

    @property
    def scores(self) -> dict[str, float]:
        return {name: fmean(x.score for x in own) for name, own in self.attempts.items()}

    def with_updated(self, attempts: Sequence[Attempt]) -> "ItemResult":
        return ItemResult(self.item, {**self.attempts, "updated": attempts})

    def sample(self, *, lower_is_better: bool = False) -> dict[str, object]:
        """One JSON object, in which a score of 1 is the best. It numbers records from 1."""
        item, scores = self.item, self.scores
        if lower_is_better and not item.retention:
            scores = {name: 1 - score for name, score in scores.items()}
        repeated = {name: own for name, own in self.attempts.items() if len(own) > 1}
        return {
            "facet": item.facet,
            "record": None if item.record is None else item.record + 1,
            **({} if item.case is None else {"case": item.case + 1}),
            "question": item.question,
            "expected": item.expected,
            **{name: own[0].reply for name, own in self.attempts.items()},
            **{f"{name}_score": score for name, score in scores.items()},
            **{f"{name}_replies": [x.reply for x in own] for name, own in repeated.items()},
        }


class Comparison:
    """A facet's score is the mean over its items, and a rate weighs its facets equally.

    Without an `updated` condition there are scores, and no rates.
    """

    def __init__(self, results: Sequence[ItemResult], scoring: Scoring) -> None:
        self.results = results
        cases = defaultdict(list)
        for index, result in enumerate(results):
            item = result.item
            cases[index if item.case is None else (item.record, item.case)].append(result)
        paired: list[Paired] = []
        self._facets: dict[str, list[Paired]] = defaultdict(list)
        rates: dict[str, set[str]] = defaultdict(set)
        for own in sorted(cases.values(), key=lambda own: own[0].item.retention):
            item = own[0].item
            scores = {name: max(x.scores[name] for x in own) for name in own[0].attempts}
            record = item.record if scoring.by_record else None
            paired.append(Paired(item.facet, scores, item.chance, record))
            self._facets[item.facet].append(paired[-1])
            rates["rr" if item.retention else "cr"].add(item.facet)
        if scoring.rates:
            rates = {name: self._facets.keys() & set(own) for name, own in scoring.rates.items()}
        self.rates: dict[str, Rate] = {
            name: _rate(name, [x for x in paired if x.facet in facets], scoring)
            for name, facets in rates.items()
            if "updated" in results[0].attempts and (name in ("cr", "rr") or facets != rates["cr"])
        }

    def metrics(self, *, intervals: bool = True) -> dict[str, float]:
        """The rates that are defined, CONDITION_FACET, and the rates' bounds."""
        bounds = {name: x for rate in self.rates.values() for name, x in rate.values.items()}
        rates = {name: bounds[name] for name in self.rates if name in bounds}
        scores = {f"{name}_{x}": y for x in self._facets for name, y in self._means(x).items()}
        return rates | scores | (bounds if intervals else {})

    def table(self) -> list[dict[str, str]]:
        """A row per facet, then the rates, with CR and RR last."""
        names = dict.fromkeys(name for facet in self._facets for name in self._means(facet))
        blank = dict.fromkeys(["score", "items", *names], "")
        rows = [
            blank
            | {"score": facet, "items": str(len(own))}
            | {name: f"{mean:.1%}" for name, mean in self._means(facet).items()}
            for facet, own in self._facets.items()
        ]
        for name, rate in sorted(self.rates.items(), key=lambda pair: pair[0] in ("cr", "rr")):
            undefined = "nothing to retain" if name == "rr" else "no gain from the context"
            shown = undefined if rate.missing else describe(rate.values, name)
            rows.append(blank | {"score": _title(name), "updated": shown})
        return rows

    def missing(self) -> dict[str, str]:
        """The rates that are not defined, each with the reason."""
        return {x: f"No {_title(x)}: {own.missing}" for x, own in self.rates.items() if own.missing}

    def notes(self) -> Iterator[str]:
        yield from self.missing().values()
        for rate in self.rates.values():
            yield from rate.notes

    def _means(self, facet: str) -> dict[str, float]:
        own = self._facets[facet]
        return {name: fmean(item.scores[name] for item in own) for name in own[0].scores}


def _rate(name: str, items: Sequence[Paired], scoring: Scoring) -> Rate:
    if not items:
        return Rate(missing="there is no question to score it on.")
    if name == "rr":
        return rate_retention(items)
    return rate_consolidation(
        items, scoring.min_gap, lower_is_better=scoring.lower_is_better, name=name
    )


def _title(rate: str) -> str:
    return rate[:2].upper() + rate[2:].replace("_", " ")
