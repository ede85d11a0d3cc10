import random

import pytest

from retentia.components.cortex.wording import about_subject, find_subject, rewordings


@pytest.mark.parametrize(
    ("question", "given", "subject"),
    [
        ("What is Orla Venn's trade?", None, "Orla Venn"),
        ("Orla de Venn plays what?", None, "Orla de Venn"),
        ("When did Carlos W. Colby, Duke of Orm die?", None, "Carlos W. Colby, Duke of Orm"),
        ("In which year was USA-203 launched?", None, "USA-203"),
        ('Who sang "over the hill"?', None, "over the hill"),
        ("What color is the dusky tarnwing?", None, "dusky tarnwing"),
        ("Who owns the old mill of Orm?", "The Old Mill", "the old mill"),
        ("Who owns Orm?", "something else", "Orm"),
        ("Who is the CEO of Orm Mills?", None, "Orm Mills"),
        ("Why?", None, None),
        ("password", None, None),
    ],
)
def test_the_subject_is_found_with_or_without_the_file_naming_it(question, given, subject):
    assert find_subject(question, given) == subject


def test_whatever_the_question_every_wording_keeps_the_subject_whole():
    draws = random.Random(0)
    vocabulary = ["What", "is", "the", "of", "Orla", "Venn's", "{x}", "size", "(", "é", "?", "1.5"]
    for _ in range(200):
        question = " ".join(draws.choices(vocabulary, k=draws.randint(1, 8)))
        subject = find_subject(question, None)
        texts = list(rewordings(question, subject, draws))
        if subject:
            texts += about_subject(question, subject, draws)
        assert all((subject or "") in text and "\0" not in text for text in texts)


def test_rewordings_differ_and_prompts_about_the_subject_avoid_the_fact():
    question, draws = "What is the size of Orm?", random.Random(0)
    assert len(set(rewordings(question, "Orm", draws))) >= 20
    others = list(about_subject(question, "Orm", draws))
    assert others and not any("size" in text for text in others)
