import random
from itertools import islice

import pytest

from retentia.components.data.examples import Example
from retentia.components.data.wording import recasts
from retentia.components.editing.keyed import recast_prompts
from retentia.components.models.chat import Chat


def made(question, subject, seed=0):
    return list(islice(recasts(question, subject, random.Random(seed)), 13))


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize(
    ("question", "opening", "wrong"),
    [
        ("What year was {A} of Orm founded?", "When", ("Who", "Where")),
        ("In which city did {A} of Orm die?", "Where", ("Who", "When")),
        ("The mother of {A} of Orm is whom?", "Who", ("When", "Where")),
    ],
)
def test_recasts_keep_the_subject_and_the_kind_of_answer(question, opening, wrong, seed):
    texts = made(question, "{A} of Orm", seed)
    assert len(set(texts)) > 10 and all("{A} of Orm" in text for text in texts)
    assert any(text.startswith(opening) for text in texts)
    assert not any(text.startswith(wrong) for text in texts)


@pytest.mark.parametrize(
    "question",
    [
        "Which king did not visit Orm?",
        "Who was the second king of Orm?",
        "Who ruled Orm in 1840?",
        "Which road joins Orm and Tell?",
        "Is Orm large?",
        "Wer regiert Orm?",
    ],
)
def test_a_question_that_would_lose_its_meaning_has_no_recast(question):
    assert made(question, "Orm") == []


def test_a_generic_question_is_recast_the_same_way_every_time():
    example = Example(Chat.of("Who wrote Emma?"), Chat.of("Who wrote Emma?"), "Austen", None)
    prompts = recast_prompts(example, 5)
    assert len(set(prompts)) == 5 and all("Emma" in prompt.user for prompt in prompts)
    assert prompts == recast_prompts(example, 5)
