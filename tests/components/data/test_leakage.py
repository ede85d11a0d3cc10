import random

import pytest

from retentia.components.data.examples import Example
from retentia.components.data.holdout import leaked
from retentia.components.models.chat import Chat

QUESTION = "Which river flows through Orm?"


def example(user="Hello.", answer="Hi.", context=""):
    return Example(Chat.of(user), Chat.of(f"{context} {user}"), answer, 0)


@pytest.mark.parametrize(
    "seen",
    [
        example(QUESTION),
        example("which  RIVER flows, through Órm"),
        example(f"Tell me. {QUESTION} Be brief."),
        Example(Chat.of("Go on.", lead=QUESTION), Chat.of("Go on."), " Tes.", 0),
        example(answer=f"You might ask: {QUESTION}"),
    ],
)
def test_a_question_that_the_student_reads_or_writes_is_reported_once(seen):
    assert leaked([QUESTION, "Who wrote the book?", QUESTION], [example(), seen]) == [QUESTION]


@pytest.mark.parametrize(
    "seen",
    [
        [],
        [example("Which river flows through Ormond?")],
        [example("Through Orm flows which river?")],
        [example(context=QUESTION)],
        [example("Which river flows", "through Orm")],
    ],
)
def test_other_words_and_the_teachers_context_are_no_leak(seen):
    assert leaked([QUESTION, "?"], seen) == []


def test_a_short_question_counts_only_as_a_whole_prompt():
    assert leaked(["Why not?"], [example("Why not take the train?")]) == []
    assert leaked(["Why not?"], [example("why not")]) == ["Why not?"]


def test_it_finds_what_a_search_of_every_position_finds():
    draws = random.Random(0)
    texts = [draws.choices(["or", "orm", "form"], k=12) for _ in range(6)]
    questions = {tuple(draws.choices(["or", "orm", "form"], k=5)) for _ in range(80)}
    quoted = {tuple(text[start : start + 5]) for text in texts for start in range(8)}
    found = leaked(map(" ".join, questions), [example(" ".join(text)) for text in texts])
    assert set(found) == set(map(" ".join, questions & quoted)) != set()
