import random

import pytest

from retentia.components.data.gaps import find_gaps
from retentia.components.data.matching import holds
from retentia.components.data.records import Record
from retentia.components.families.facts.wordings import stated_wordings


def wordings(statement, answer):
    [gap] = [x for x in find_gaps([statement]) if x.answer == answer]
    fact = Record(gap.questions[0], answer, context=statement)
    found = stated_wordings(fact, gap.subject, random.Random(0))
    assert all(holds(x, [gap.subject]) and not holds(x, [answer]) for x in found)
    return found


@pytest.mark.parametrize(
    ("statement", "answer", "wording"),
    [
        ("Pia Lund won the Orm Prize.", "Orm Prize", "Which prize did Pia Lund win?"),
        ("Pia Lund manages Orm Press.", "Pia Lund", "Who is the manager of Orm Press?"),
        ("The Tes mill was built in Orm.", "Orm", "In which city was the Tes mill built?"),
        (
            "Pia Lund directs the Orm Theatre.",
            "Pia Lund",
            "Who is the director of the Orm Theatre?",
        ),
        ("Orm Press employs 14 people.", "14", "How many people does Orm Press have?"),
        ("The shop opens at 7 am on Fridays.", "7 am", "What time does the shop open on Fridays?"),
    ],
)
def test_a_statement_is_asked_as_people_ask(statement, answer, wording):
    assert wording in wordings(statement, answer)


@pytest.mark.parametrize(
    ("statement", "answer", "other"),
    [
        ("Pia Lund was born in Orm.", "Orm", "Where is Pia Lund?"),
        ("Ada Quill founded the Orm football club.", "Ada Quill", "Who founded Orm?"),
        ("Milo Tarn sued the Orm Bank.", "Orm Bank", "What is Milo Tarn's bank?"),
    ],
)
def test_no_wording_asks_what_the_statement_does_not_say(statement, answer, other):
    assert other not in wordings(statement, answer)


def test_a_question_of_the_user_s_own_gets_none():
    fact = Record("Name Pia Lund's award.", "Orm Prize", context="Pia Lund won the Orm Prize.")
    assert stated_wordings(fact, "Pia Lund", random.Random(0)) == []
