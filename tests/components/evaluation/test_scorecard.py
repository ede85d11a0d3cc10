from dataclasses import replace

import pytest

from retentia.components.data.records import MultiHop, Record
from retentia.components.evaluation.items import Item, edit_items
from retentia.components.evaluation.outcomes import Baseline, Outcome, answerable
from retentia.components.evaluation.scorecard import first_replies, score


def facet(name, count, vanilla, context, updated):
    """`count` outcomes, of which the first so many are right under each condition."""

    def reply(right, index):
        return None if right is None else "yes" if index < right else "no"

    return [
        Outcome(
            Item(name, f"{name} {index}?", ("yes",), None if name == "general" else index),
            Baseline(reply(vanilla, index), reply(context, index)),
            reply(updated, index),
        )
        for index in range(count)
    ]


def test_facets_weigh_equally_whatever_their_size():
    card = score(
        facet("efficacy", 10, 1, 9, 8)
        + facet("paraphrase", 20, 0, 16, 10)
        + facet("portability", 5, 1, 2, 0)
        + facet("general", 100, 80, None, 78)
        + facet("locality", 10, 4, None, 3)
    )
    assert list(card.rates) == ["cr", "rr", "cr_with_portability"]
    assert card.rates["cr"] == pytest.approx((0.8 + 0.5 - 0.1) / (0.9 + 0.8 - 0.1))
    assert card.rates["rr"] == pytest.approx((0.78 + 0.3) / (0.8 + 0.4))
    assert card.rates["cr_with_portability"] == pytest.approx((1.3 - 0.3) / (2.1 - 0.3))
    assert card.raw["context_paraphrase"] == 0.8
    assert "context_general" not in card.raw
    assert [(row["score"], row["updated"].split()[0]) for row in card.table()[-2:]] == [
        ("CR", "75.0%"),
        ("RR", "90.0%"),
    ]


def test_absent_facets_are_left_out_rather_than_scored_zero():
    card = score(facet("efficacy", 4, 0, 4, 3) + facet("general", 4, 2, None, 2))
    assert card.rates == {"cr": 0.75, "rr": 1.0}
    assert not card.missing


def test_an_undefined_rate_is_explained_and_the_raw_scores_stay():
    card = score(facet("efficacy", 4, 4, 4, 4) + facet("general", 4, 0, None, 1))
    assert not card.rates
    assert card.missing["cr"].startswith("No CR: the context gap")
    assert card.missing["rr"].startswith("No RR")
    assert card.raw["updated_general"] == 0.25
    assert [row["updated"] for row in card.table()[-2:]] == [
        "no gain from the context",
        "nothing to retain",
    ]


def test_the_answers_shown_are_the_first_ones_even_if_wrong():
    outcomes = facet("efficacy", 9, 0, 9, 5)[::-1]
    rows = first_replies(outcomes)
    assert [row["question"] for row in rows] == [x.item.question for x in outcomes[:3]]
    assert {row["after"] for row in rows} == {"✗ no"}


def test_the_interval_is_the_binomial_one_and_repeats_do_not_narrow_it():
    targets, probe = facet("efficacy", 100, 0, 100, 50), facet("general", 100, 100, None, 80)
    once = score(targets + probe)
    assert once.intervals == pytest.approx(
        {"cr_low": 0.402, "cr_high": 0.598, "rr_low": 0.722, "rr_high": 0.878}, abs=0.015
    )
    repeats = [replace(x, written_for=record) for record in range(9) for x in probe]
    assert score(targets + repeats).intervals == once.intervals


def test_an_original_that_knew_next_to_nothing_is_warned_of():
    assert not score(facet("general", 50, 30, None, 30)).notes
    assert "cannot be told from chance" in score(facet("general", 50, 1, None, 1)).notes[-1]


FIRST = Record("A?", "yes")
CASES = (MultiHop(("x?", "y?"), ("yes",)), MultiHop(("v?", "w?"), ("yes",), (FIRST,)))
EDITS = [FIRST, Record("B?", "yes", multi_hop=CASES)]


def chained(records, single=False):
    """Only the second wording of the first case is answered, and no other question."""
    return [
        Outcome(item, Baseline("no", "yes"), "yes" * (item.question == "y?"), x if single else None)
        for x in records
        for item in edit_items(EDITS[x], x)
    ]


def test_a_case_is_right_if_any_wording_is_and_enters_no_rate():
    card = score(chained([0, 1]))
    assert (card.counts["multi_hop"], card.raw["updated_multi_hop"]) == (2, 0.5)
    assert card.rates == {"cr": 0}


@pytest.mark.parametrize(
    ("records", "single", "cases"), [([0, 1], False, 2), ([0, 1], True, 1), ([1], False, 1)]
)
def test_a_case_is_scored_only_by_a_model_with_all_its_edits(records, single, cases):
    notes = []
    kept = answerable(chained(records, single), EDITS, notes.append)
    assert (score(kept).counts["multi_hop"], len(notes)) == (cases, 2 - cases)


def test_paraphrases_that_fail_with_their_fact_do_not_narrow_the_interval():
    facts, again = facet("efficacy", 100, 0, 100, 50), facet("paraphrase", 100, 0, 100, 50)
    more = [replace(x, item=replace(x.item, question=f"{x.item.question}!")) for x in again]
    assert score(facts + again + more).intervals == pytest.approx(
        {"cr_low": 0.402, "cr_high": 0.598}, abs=0.015
    )


def test_a_facet_that_one_record_has_is_in_every_sample():
    card = score(facet("efficacy", 20, 0, 20, 20) + facet("paraphrase", 1, 0, 1, 0))
    assert card.intervals == {"cr_low": 0.5, "cr_high": 0.5}
