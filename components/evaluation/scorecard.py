"""From outcomes to scores, and to the tables that a run's summary shows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from retentia.components.evaluation.items import RETENTION_FACETS, TARGET_FACETS
from retentia.components.evaluation.outcomes import CONDITIONS, Outcome
from retentia.components.evaluation.rates import (
    MIN_GAP,
    UndefinedRateError,
    consolidation_rate,
    retention_rate,
)

_RATES = {
    "cr": ("CR", ("efficacy", "paraphrase")),
    "rr": ("RR", RETENTION_FACETS),
    "cr_with_portability": ("CR with portability", TARGET_FACETS),
}


@dataclass(frozen=True)
class Scorecard:
    """All scores are unrounded fractions."""

    rates: dict[str, float]  # those that are defined
    missing: dict[str, str]  # the others, each with the reason
    raw: dict[str, float]  # by `condition_facet`
    counts: dict[str, int]  # questions by facet

    def table(self) -> list[dict[str, str]]:
        """A row per facet, then the rates."""
        rows = [
            {"score": facet, "questions": str(count)}
            | {name: _percent(self.raw.get(f"{name}_{facet}"), "") for name in CONDITIONS}
            for facet, count in self.counts.items()
        ]
        blank = dict.fromkeys(["score", "questions", *CONDITIONS], "")
        return rows + [
            blank | {"score": _RATES[name][0], "updated": _percent(self.rates.get(name), "none")}
            for name in ("cr_with_portability", "cr", "rr")
            if name in self.rates or name in self.missing
        ]


def score(outcomes: Sequence[Outcome], min_gap: float = MIN_GAP) -> Scorecard:
    """A facet's score is its share of right replies. A rate weighs the facets present equally."""
    raw, counts = {}, {}
    for facet in TARGET_FACETS + RETENTION_FACETS:
        if own := [outcome for outcome in outcomes if outcome.item.facet == facet]:
            counts[facet] = len({outcome.item for outcome in own})
            for condition in CONDITIONS:
                if own[0].reply(condition) is not None:
                    raw[f"{condition}_{facet}"] = fmean(bool(x.right(condition)) for x in own)
    rates, missing = {}, {}
    for name, (title, facets) in _RATES.items():
        if name == "cr_with_portability" and "portability" not in counts:
            continue
        vanilla, context, updated = (
            [raw[key] for facet in facets if (key := f"{condition}_{facet}") in raw]
            for condition in CONDITIONS
        )
        if not vanilla:
            missing[name] = f"No {title}: there is no question to score it on."
            continue
        try:
            if name == "rr":
                rates[name] = retention_rate(vanilla, updated)
            else:
                rates[name] = consolidation_rate(vanilla, context, updated, min_gap)
        except UndefinedRateError as error:
            missing[name] = f"No {title}: {error}"
    return Scorecard(rates, missing, raw, counts)


def first_replies(outcomes: Sequence[Outcome]) -> list[dict[str, str]]:
    """The first few items of each facet, right or wrong, before and after."""
    facets = defaultdict(list)
    for outcome in outcomes:
        facets[outcome.item.facet].append(outcome)
    shown = facets["efficacy"][:3] + facets["paraphrase"][:3] + facets["general"][:1]
    return [
        {
            "facet": outcome.item.facet,
            "question": outcome.item.question,
            "expected": outcome.item.answers[0],
            "before": _marked(outcome, "vanilla"),
            "after": _marked(outcome, "updated"),
        }
        for outcome in shown
    ]


def _marked(outcome: Outcome, condition: str) -> str:
    reply = " ".join((outcome.reply(condition) or "").split())
    short = reply if len(reply) <= 70 else reply[:69] + "…"
    return f"{'✓' if outcome.right(condition) else '✗'} {short}"


def _percent(value: float | None, otherwise: str) -> str:
    return otherwise if value is None else f"{value:.1%}"
