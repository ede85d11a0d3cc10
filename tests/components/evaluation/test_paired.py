import numpy as np
import pytest
from scipy import stats

from retentia.components.evaluation import rates
from retentia.components.evaluation.comparison import Comparison, ItemResult, Scoring
from retentia.components.evaluation.rates import Paired, rate_consolidation, rate_retention
from retentia.components.evaluation.task import Attempt, EvalItem


def items(facet="quiz", chance=0.0, **scores):
    rows = zip(*scores.values(), strict=True)
    return [Paired(facet, dict(zip(scores, map(float, x), strict=True)), chance) for x in rows]


def interval(rate, name):
    return rate.values[f"{name}_low"], rate.values[f"{name}_high"]


def simulated(draws, count):
    """Scores with the means 0.2, 0.9 and 0.69, so CR is 0.7. Hard items are hard for each model."""
    ease = draws.random(count)
    blurred = np.where(draws.random(count) < 0.7, ease, draws.random(count))
    return {"vanilla": ease < 0.2, "context": ease < 0.9, "updated": blurred < 0.69}


def test_intervals_equal_scipys_paired_bootstrap():
    scores = simulated(np.random.default_rng(0), 300)

    def by_scipy(statistic, *columns):
        found = stats.bootstrap(
            columns,
            lambda *x, axis: statistic(*(own.mean(axis) for own in x)),
            paired=True,
            method="percentile",
            n_resamples=4000,
            rng=1,
        )
        return pytest.approx(tuple(found.confidence_interval), abs=0.012)

    expected = by_scipy(lambda v, c, u: (u - v) / (c - v), *scores.values())
    assert interval(rate_consolidation(items(**scores)), "cr") == expected
    old, new = scores["context"], scores["updated"]
    found = rate_retention(items(vanilla=old, updated=new))
    assert interval(found, "rr") == by_scipy(lambda v, u: u / v, old, new)


def test_intervals_hold_the_true_rate_about_95_times_in_100(monkeypatch):
    monkeypatch.setattr(rates, "RESAMPLES", 400)
    draws, held = np.random.default_rng(0), []
    for _ in range(300):
        scores = simulated(draws, 60)
        cr = interval(rate_consolidation(items(**scores)), "cr")
        kept = items(vanilla=scores["context"], updated=scores["updated"])
        rr = interval(rate_retention(kept), "rr")
        held.append([cr[0] <= 0.7 <= cr[1], rr[0] <= 0.69 / 0.9 <= rr[1]])
    assert np.mean(held, axis=0) == pytest.approx([0.945, 0.945], abs=0.035)


def test_items_are_drawn_with_all_their_conditions():
    scores = [1, 0] * 20
    assert interval(rate_retention(items(vanilla=scores, updated=scores)), "rr") == (1, 1)
    low, high = interval(rate_retention(items(vanilla=scores, updated=scores[::-1])), "rr")
    assert low < 0.6 and high > 1.6


def test_facets_weigh_equally_whatever_their_size():
    large = items("large", vanilla=[1] * 90, updated=[1] * 90)
    rate = rate_retention(large + items("small", vanilla=[1] * 2, updated=[0] * 2))
    assert rate.values == {"rr": 0.5, "rr_low": 0.5, "rr_high": 0.5}


def test_where_lower_is_better_the_rate_is_that_of_the_mirrored_scores():
    scores = simulated(np.random.default_rng(0), 50)
    mirrored = items(**{name: ~own for name, own in scores.items()})
    expected = rate_consolidation(items(**scores)).values
    assert rate_consolidation(mirrored, lower_is_better=True).values == pytest.approx(expected)
    assert rate_consolidation(mirrored).missing


def test_a_denominator_that_may_be_nil_gives_no_interval():
    rate = rate_retention(items(vanilla=[1] + [0] * 19, updated=[1] + [0] * 19))
    assert rate.values == {"rr": 1} and "no interval" in rate.notes[0]
    assert rate_retention(items(vanilla=[0, 0], updated=[1, 0])).missing


@pytest.mark.parametrize("right", [20, 25, 31, 38, 60])
def test_the_chance_warning_agrees_with_a_binomial_test(right):
    scores = [1] * right + [0] * (100 - right)
    easy = items("easy", 0.25, vanilla=[1] * 30, updated=[1] * 30)
    notes = rate_retention(easy + items("quiz", 0.25, vanilla=scores, updated=scores)).notes
    guessing = stats.binomtest(right, 100, 0.25, alternative="greater").pvalue > 0.025
    assert ["quiz" in note and "chance (25.0%)" in note for note in notes] == [True] * int(guessing)


def test_repeating_the_same_replies_does_not_narrow_the_interval():
    def rate(repeats):
        rows = [
            ItemResult(
                EvalItem("quiz", str(index), retention=True),
                {"vanilla": [Attempt(1, "")], "updated": [Attempt(x, "") for x in own] * repeats},
            )
            for index, own in enumerate([[1], [0], [1, 0, 0, 0]] * 8)
        ]
        return Comparison(rows, Scoring()).rates["rr"].values

    assert rate(1) == rate(7)
    assert rate(1)["rr"] == pytest.approx((1 + 0 + 0.25) / 3)


@pytest.mark.parametrize(("retention", "expected"), [(False, 0.75), (True, 0.25)])
def test_a_sample_scores_a_suppressed_answer_high_and_a_lost_one_low(retention, expected):
    row = ItemResult(
        EvalItem("a", "Who?", retention=retention), {"updated": [Attempt(0.25, "No.")]}
    )
    assert row.sample(lower_is_better=True)["updated_score"] == expected
