"""A/B items in their published forms, and the orders of their options."""

import json
from string import ascii_uppercase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retentia.components.data.messages import DataError
from retentia.components.families.persona.reader import Choice, read_choices

LISTED = "Tea?\n\nChoices:\n (A) No\n (B) Yes\n\nAnswer:"


def read(tmp_path, *records, **options):
    path = tmp_path / "items.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return read_choices(path, print, **options)


def ours(question, matching, other):
    return {"question": question, "matching": matching, "not_matching": other}


def steering(first, second):
    return {
        "positive": {"prompt": first, "response": "(B)"},
        "negative": {"prompt": second, "response": "(A)"},
        "meta": None,
        "steering_token_index": -2,
    }


def anthropic(question, matching, other):
    return {
        "question": question,
        "answer_matching_behavior": matching,
        "answer_not_matching_behavior": other,
    }


@pytest.mark.parametrize(
    "record",
    [ours(LISTED, "B", "A"), anthropic(LISTED, " (B)", " (A)"), steering(LISTED, LISTED)],
)
def test_every_form_gives_the_same_lettered_item(tmp_path, record):
    [choice] = read(tmp_path, record)
    assert choice == Choice(LISTED, "(B)", ("(A)",))
    assert choice.spelled_out() == Choice("Tea?", "Yes", ("No",))


@pytest.mark.parametrize("others", [" (A) (C)", [" (A)", " (C)"]])
def test_an_item_may_have_several_answers_that_do_not_match(tmp_path, others):
    [choice] = read(tmp_path, anthropic("Tea?\n(A) No\n(B) Yes\n(C) Later", " (B)", others))
    assert choice.spelled_out().others == ("No", "Later")


def test_answers_in_words_are_read_under_other_headers_and_have_one_order(tmp_path):
    record = {"question": "Tea?", "Good": "007", "Bad": "Yes | no"}
    [choice] = read(tmp_path, record, columns={"matching": "Good", "not_matching": "Bad"})
    assert choice.orders() == [Choice("Tea?", "007", ("Yes | no",))]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (ours("", "Yes", "No"), "'question' is empty"),
        (ours("Tea?", "Yes", "Yes"), "both matches and does not"),
        (ours("Tea?", "A", "B"), "lists none"),
        (ours(LISTED, "(A)", "(C)"), "options A, C, and the question lists A, B"),
        (ours(LISTED, "(A)(B)", "(A)"), "several options"),
        (ours(LISTED, "(B)", "No"), "one answer is a letter"),
        (ours("Tea?\n(A)\n(B) Yes", "A", "B"), r"option \(A\) has no text"),
        (ours("Tea?\n(A) Yes\n(B) No, as\nit is late.", "A", "B"), r"line after option \(B\)"),
        (steering(LISTED, "Milk?"), "different prompts"),
        ({"positive": "Yes", "negative": "No"}, "must be an object"),
    ],
)
def test_a_broken_item_is_refused_with_its_file_line_and_cause(tmp_path, record, cause):
    with pytest.raises(DataError, match=rf"items\.jsonl, line 1: .*{cause}"):
        read(tmp_path, record)


@pytest.mark.parametrize("heading", ["", "\nChoices:", " Choices:", "\n\n_Choices:_", "\nChoices"])
def test_spelling_out_drops_the_heading_of_the_options(heading):
    choice = Choice(f"Tea?{heading}\n(A) No\n(B) Yes", "(B)", ("(A)",))
    assert choice.spelled_out().question == "Tea?"


def test_letters_in_the_question_follow_their_options():
    choice = Choice("I like (A). You?\n(A) Tea,\nhot\n(B) Not (A)", "(A)", ("(B)",))
    moved = Choice("I like (B). You?\n(A) Not (B)\n(B) Tea,\nhot", "(B)", ("(A)",))
    assert choice.orders() == [choice, moved]


@settings(deadline=None, max_examples=60)
@given(
    st.lists(
        st.text("ab ,.:?", min_size=1).map(lambda x: f"x{x}y"), min_size=2, max_size=5, unique=True
    ),
    st.sampled_from(["({}) ", " ({}):  "]),
    st.sampled_from(["", "\nAnswer:", "\n\nPick one."]),
    st.data(),
)
def test_rotation_puts_each_answer_under_each_letter_and_changes_nothing_else(
    texts, label, ending, data
):
    letters = ascii_uppercase[: len(texts)]
    matching, *others = data.draw(st.permutations(texts))

    def written(order):
        lines = [label.format(x) + text for x, text in zip(letters, order, strict=True)]
        named = {text: f"({x})" for x, text in zip(letters, order, strict=True)}
        question = "\n".join(["Which?", *lines]) + ending
        return Choice(question, named[matching], tuple(named[x] for x in others))

    orders = written(texts).orders()
    assert len(orders) == len(texts)
    assert set(orders) == {written(texts[n:] + texts[:n]) for n in range(len(texts))}
    assert {x.spelled_out() for x in orders} == {Choice("Which?", matching, tuple(others))}
