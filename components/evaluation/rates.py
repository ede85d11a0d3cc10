"""The consolidation rate (CR) and the retention rate (RR) of arXiv 2610.20399, section 2.

Facets weigh equally, and neither rate is clipped. Intervals come from a paired bootstrap.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import comb
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

MIN_GAP = 0.05


class UndefinedRateError(ValueError):
    """The rate's denominator is too small to divide by."""


def consolidation_rate(
    vanilla: Sequence[float],
    context: Sequence[float],
    updated: Sequence[float],
    min_gap: float = MIN_GAP,
    *,
    lower_is_better: bool = False,
) -> float:
    """CR = (updated − vanilla) / (context − vanilla), on a score for each target facet."""
    gap = fmean(context) - fmean(vanilla)
    gain = -gap if lower_is_better else gap
    if gain <= 0 or round(gain, 12) < min_gap:
        cause = (
            "The model already gives these answers"
            if fmean(vanilla) >= 0.5 and not lower_is_better
            else "The model cannot use the context (a larger one may)"
        )
        raise UndefinedRateError(
            f"the context gap is too small to divide by: {fmean(vanilla):.1%} without the "
            f"context and {fmean(context):.1%} with it, where a gain of {100 * min_gap:g} points "
            f"is needed. {cause}."
        )
    return (fmean(updated) - fmean(vanilla)) / gap


def retention_rate(vanilla: Sequence[float], updated: Sequence[float]) -> float:
    """RR = updated / vanilla, on a score for each retention facet."""
    if fmean(vanilla) == 0:
        raise UndefinedRateError(
            "the original model got no retention question right, so there is nothing to retain. "
            "Give `probe` a file of questions within its reach."
        )
    return fmean(updated) / fmean(vanilla)


RESAMPLES = 2000
_PERCENTILES = (2.5, 97.5)
_CELLS = 2**22  # resampled scores held at a time

Scores = NDArray[np.float64]


@dataclass(frozen=True)
class Paired:
    """One item. Its repeated generations are averaged already, so each item counts once."""

    facet: str
    scores: Mapping[str, float]  # by condition; a retention item has no `context`
    chance: float = 0.0
    record: int | None = None  # items of one record succeed and fail together, so are drawn so


@dataclass(frozen=True)
class Rate:
    """`values` holds NAME, NAME_low and NAME_high, as far as they are defined."""

    values: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    missing: str | None = None  # why there is no rate


def rate_consolidation(
    items: Sequence[Paired],
    min_gap: float = MIN_GAP,
    *,
    lower_is_better: bool = False,
    name: str = "cr",
) -> Rate:
    """CR over the facets of `items`, which weigh equally."""
    conditions = ("vanilla", "context", "updated")
    facets = _by_facet(items, conditions)
    try:
        before, shown, after = np.array([x.mean(axis=0) for x in facets.values()]).T.tolist()
        value = consolidation_rate(before, shown, after, min_gap, lower_is_better=lower_is_better)
    except UndefinedRateError as error:
        return Rate(missing=str(error))
    vanilla, context, updated = _resampled(items, conditions).T * (-1 if lower_is_better else 1)
    doubt = "the context's gain is within the noise of so few items"
    return _with_interval(name, value, updated - vanilla, context - vanilla, doubt)


def rate_retention(items: Sequence[Paired]) -> Rate:
    """RR over the facets of `items`, which weigh equally."""
    conditions = ("vanilla", "updated")
    facets = _by_facet(items, conditions)
    try:
        value = retention_rate(*np.array([x.mean(axis=0) for x in facets.values()]).T.tolist())
    except UndefinedRateError as error:
        return Rate(missing=str(error))
    vanilla, updated = _resampled(items, conditions).T
    rate = _with_interval("rr", value, updated, vanilla, "the original got too few items right")
    for facet, scores in facets.items():
        own = [item for item in items if item.facet == facet]
        chance = fmean(item.chance for item in own)
        if np.percentile(_resampled(own, ("vanilla",)), _PERCENTILES[0]) <= chance:
            rate.notes.append(
                f"The original model scores {scores[:, 0].mean():.1%} on {facet}, which cannot be "
                f"told from chance ({chance:.1%}). RR says nothing about what it kept there."
            )
    return rate


def _by_facet(items: Sequence[Paired], conditions: Sequence[str]) -> dict[str, Scores]:
    """[items, conditions] for each facet."""
    rows = defaultdict(list)
    for item in items:
        rows[item.facet].append([item.scores[condition] for condition in conditions])
    return {facet: np.array(own, dtype=np.float64) for facet, own in rows.items()}


def _resampled(items: Sequence[Paired], conditions: Sequence[str]) -> Scores:
    """[RESAMPLES, conditions]. Items are drawn with all their conditions, and with their record."""
    draws = np.random.default_rng(0)
    sums: dict[str, Scores] = defaultdict(lambda: np.zeros((RESAMPLES, len(conditions) + 1)))
    for facets, units in _strata(items, conditions).items():
        count, step = len(units), max(1, _CELLS // units.size)
        sizes = (min(step, RESAMPLES - start) for start in range(0, RESAMPLES, step))
        chunks = [units[draws.integers(count, size=(x, count))].sum(axis=1) for x in sizes]
        for facet, own in zip(facets, np.concatenate(chunks).swapaxes(0, 1), strict=True):
            sums[facet] += own
    return np.mean([own[:, :-1] / own[:, -1:] for own in sums.values()], axis=0)


def _strata(items: Sequence[Paired], conditions: Sequence[str]) -> dict[tuple[str, ...], Scores]:
    """[units, facets, conditions + 1]: sums of scores, and last the number of items.

    A unit is a record, or an item of none. Those with the same facets are drawn among themselves,
    so that no sample lacks a facet.
    """
    units: dict[tuple[str, int], list[Paired]] = defaultdict(list)
    for index, item in enumerate(items):
        units[("item", index) if item.record is None else ("record", item.record)].append(item)
    strata = defaultdict(list)
    for unit in units.values():
        facets = sorted(_by_facet(unit, conditions).items())
        strata[tuple(name for name, _ in facets)].append([[*x.sum(0), len(x)] for _, x in facets])
    return {facets: np.array(own, dtype=np.float64) for facets, own in strata.items()}


def _with_interval(name: str, value: float, above: Scores, below: Scores, doubt: str) -> Rate:
    """A ratio whose denominator may be nil has no bounded interval."""
    defined = below > 1e-12
    if 100 * (1 - defined.mean()) >= _PERCENTILES[0]:
        return Rate({name: value}, [f"{name} has no interval: {doubt}."])
    low, high = np.percentile(above[defined] / below[defined], _PERCENTILES).tolist()
    return Rate({name: value, f"{name}_low": low, f"{name}_high": high})


def describe(values: Mapping[str, float], name: str) -> str:
    """The rate `name` with its interval, for a table."""
    if f"{name}_low" not in values:
        return f"{values[name]:.1%}"
    return f"{values[name]:.1%} ({values[f'{name}_low']:.1%} to {values[f'{name}_high']:.1%})"


def pass_at_k(n: int, correct: int, k: int) -> float:
    """The chance that k of n samples, drawn without replacement, hold a correct one.

    This is the unbiased estimator of arXiv 2107.03374.
    """
    if not (1 <= k <= n and 0 <= correct <= n):
        raise ValueError(f"pass@{k} cannot be estimated from {correct} correct of {n} samples.")
    return 1 - comb(n - correct, k) / comb(n, k)
