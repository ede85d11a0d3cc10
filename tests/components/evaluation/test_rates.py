import pytest

from retentia.components.evaluation.rates import (
    UndefinedRateError,
    consolidation_rate,
    retention_rate,
)


def test_the_papers_scores_give_the_papers_rates():
    assert round(consolidation_rate([0.0876], [0.8810], [0.793]), 3) == 0.889
    vanilla, updated = [0.403, 0.809, 0.046, 0.942], [0.383, 0.817, 0.048, 0.947]
    assert round(retention_rate(vanilla, updated), 3) == 0.998


def test_rates_are_never_clipped():
    assert consolidation_rate([0.2], [0.6], [0.8]) == pytest.approx(1.5)
    assert consolidation_rate([0.2], [0.6], [0.0]) == pytest.approx(-0.5)
    assert retention_rate([0.5], [0.6]) == pytest.approx(1.2)


@pytest.mark.parametrize(
    ("vanilla", "context", "cause"),
    [(0.0, 0.0, "cannot use"), (0.3, 0.1, "cannot use"), (0.96, 1.0, "already")],
)
def test_a_small_gap_gives_no_cr_and_says_why(vanilla, context, cause):
    with pytest.raises(UndefinedRateError, match=f"too small to divide by.*{cause}"):
        consolidation_rate([vanilla], [context], [1.0])


def test_the_least_gap_is_enough_but_zero_never_is():
    assert consolidation_rate([0.1], [0.15], [0.15]) == pytest.approx(1)
    with pytest.raises(UndefinedRateError):
        consolidation_rate([0.1], [0.1], [0.15], min_gap=0)


def test_a_zero_baseline_gives_no_rr():
    with pytest.raises(UndefinedRateError, match="nothing to retain"):
        retention_rate([0, 0], [0.1, 0])
