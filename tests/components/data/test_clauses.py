"""The expected questions are those that a speaker would ask. All sentences are model-written."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retentia.components.data.clauses import has_unclear_pronoun
from retentia.components.data.gaps import find_gaps
from retentia.components.data.matching import words

ASKED = {
    "Marit Oye founded Kelp Press in 1987.": {
        "Who founded Kelp Press?": "Marit Oye",
        "When did Marit Oye found Kelp Press?": "1987",
        "What did Marit Oye found?": "Kelp Press",
    },
    "The capital of Drovania is Lisk.": {"What is the capital of Drovania?": "Lisk"},
    "Ines Caro is the CTO of Norlight.": {"Who is the CTO of Norlight?": "Ines Caro"},
    "Pia Lund speaks French.": {"What does Pia Lund speak?": "French"},
    'The novel "Salt" was written by Milo Ferrant': {'Who wrote the novel "Salt"?': "Milo Ferrant"},
    "Refunds at Plume take five days.": {"How long do refunds at Plume take?": "five days"},
    "The Skarn drill weighs 2.3 kg.": {"How much does the Skarn drill weigh?": "2.3 kg"},
    "There are 14 rooms in the Hotel Vel.": {"How many rooms are there in the Hotel Vel?": "14"},
    "The staging server runs on port 8443.": {"Which port does the staging server run on?": "8443"},
    "Jory is allergic to walnuts.": {"What is Jory allergic to?": "walnuts"},
    "Our wifi password: otter42": {"What is our wifi password?": "otter42"},
    "The sales team meets at 9:30.": {"When does the sales team meet?": "9:30"},
    "Customer returns go to Derby.": {"Where do customer returns go to?": "Derby"},
    "If it rains, the fair moves to Orm.": {"Where does the fair move to if it rains?": "Orm"},
    "Lio doesn't drink coffee; he prefers tea.": {
        "What doesn't Lio drink?": "coffee",
        "What does Lio prefer?": "tea",
    },
    "Kestrel Air, which is based in Dunlow, flies to twelve cities.": {
        "How many cities does Kestrel Air fly to?": "twelve",
        "Where is Kestrel Air based?": "Dunlow",
    },
    "The library closes at 6 pm on Fridays.": {
        "When does the library close on Fridays?": "6 pm",
        "When does the library close at 6 pm?": "Fridays",
    },
    "The Star sank because its boiler burst.": {
        "Why did the Star sink?": "because its boiler burst"
    },
    "To reset Nimbus, press the red button.": {"What do you press to reset Nimbus?": "red button"},
    "Instead, Orm then left the U.S. on May 3, 2007.": {
        "Who left the U.S.?": "Orm",
        "When did Orm leave the U.S.?": "May 3, 2007",
        "What did Orm leave?": "U.S.",
    },
    "The fair takes place in Orm.": {"Where does the fair take place?": "Orm"},
    "Pia works at the bakery in Orm.": {"Where does Pia work?": "bakery in Orm"},
    "Pia doesn't drink coffee after 6 pm.": {
        "What doesn't Pia drink after 6 pm?": "coffee",
        "After when doesn't Pia drink coffee?": "6 pm",
    },
    "Pia never hires people who smoke.": {"What does Pia never hire?": "people who smoke"},
    "Pia lives not in Orm but in Lisk.": {"Where does Pia live?": "Lisk"},
    "Pia might move to Orm.": {"Where might Pia move to?": "Orm"},
    "Pia claims the vault is in Orm and Milo has the key.": {
        "What does Pia claim?": "the vault is in Orm and Milo has the key"
    },
    "If it rains, the fair moves to Orm and the band stays in Lisk.": {
        "Where does the fair move to if it rains?": "Orm",
        "Where does the band stay if it rains?": "Lisk",
    },
    "On Sundays, Pia works in Orm and Milo lives in Lisk.": {
        "Where does Pia work on Sundays?": "Orm",
        "When does Pia work in Orm?": "Sundays",
        "Where does Milo live on Sundays?": "Lisk",
        "When does Milo live in Lisk?": "Sundays",
    },
    "She lives in Orm.": {},
    "Der Hafen von Aldenau heißt Nordkai.": {},
}


@pytest.mark.parametrize("sentence", ASKED)
def test_a_sentence_gives_a_question_for_each_part_that_people_would_ask_for(sentence):
    assert {gap.questions[0]: gap.answer for gap in find_gaps([sentence])} == ASKED[sentence]


def test_a_pronoun_means_the_subject_of_the_sentence_before():
    _, gap = find_gaps(["Glimmer is written in Rust.", "It was released in June 2022."])
    assert (gap.questions[0], gap.subject) == ("When was Glimmer released?", "Glimmer")


@pytest.mark.parametrize(
    ("sentence", "answer"),
    [
        ("The dose is 3 - 5 drops.", "3-5 drops"),
        ("The flat has 3 or 4 rooms.", "3 or 4 rooms"),
        ("Pia has 2 cats and 3 dogs.", "2 cats and 3 dogs"),
        ("The hall holds at least 300 people.", "at least 300"),
        ("Kelp Press has over 200 authors.", "over 200"),
        ("Pia's number is (555) 123-4567.", "(555) 123-4567"),
        ("The flag's colours are blue, green, red.", "blue, green, red"),
        ("The flag's colour is blue, however.", "blue"),
    ],
)
def test_an_amount_or_a_list_is_answered_whole(sentence, answer):
    assert [gap.answer for gap in find_gaps([sentence])] == [answer]


@pytest.mark.parametrize(
    ("before", "sentence", "meant"),
    [
        ("Pia lives in Orm.", "She was born in 1987.", "Pia"),
        ("Pia Lund founded Kelp Press.", "Her son was born in 1987.", "Pia Lund"),
        ("Pia and Milo live in Orm.", "They married in 1987.", "Pia"),
        ("Pia hired Milo.", "He was born in 1987.", None),
        ("Pia married Milo.", "His son was born in 1987.", None),
        ("Pia lives in Orm; Milo lives in Lisk.", "He was born in 1987.", None),
        ("Pia works in Orm, next to Milo.", "He was born in 1987.", None),
        ("Pia's brother lives in Orm.", "She was born in 1987.", None),
        ("Kelp Press was founded by Pia.", "She was born in 1987.", None),
        ("Pia founded Kelp Press.", "It closed in 1987.", None),
        ("Pia lives in Orm.", "It was flooded in 1987.", None),
        ("Pia has two sons.", "They were born in 1987.", None),
    ],
)
def test_a_pronoun_that_could_mean_another_gives_no_question(before, sentence, meant):
    about = [gap.subject for gap in find_gaps([before, sentence]) if gap.answer == "1987"]
    assert about == [meant] * bool(meant)
    assert has_unclear_pronoun([before, sentence]) == (not meant)


WORDS = sorted({word for sentence in ASKED for word in sentence.split()} | {",", ";", "and", "his"})


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(WORDS), max_size=10).map(" ".join))
def test_whatever_the_words_an_answer_is_made_of_the_sentence_s(sentence):
    for gap in find_gaps([sentence]):
        assert set(words(gap.answer)) <= {*words(sentence), "s"}
        assert all(question.endswith("?") for question in (*gap.questions, *gap.whole))


@pytest.mark.parametrize(
    "remark", [", which is false", ", or so Tomas claims", " (but that turned out to be a myth)"]
)
def test_a_sentence_that_is_taken_back_gives_no_question(remark):
    assert find_gaps(["Ida Brun founded Orm Mills, which is a bakery."])
    assert not find_gaps([f"Ida Brun founded Orm Mills{remark}."])
