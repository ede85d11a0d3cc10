import pytest

from retentia.components.data.attributes import asked_for, parse_attributes
from retentia.components.data.examples import Example
from retentia.components.data.holdout import without_held_out
from retentia.components.data.records import Record
from retentia.components.evaluation.spill import TaughtAnswers, near_questions, with_near_questions
from retentia.components.models.chat import Chat
from retentia.orchestration import shipped_file

FACTS = [
    Record("Who is the CEO of Tarn Mills?", "Odile Brasco", subject="Tarn Mills"),
    Record("Who handles the finances of Tarn Mills?", "Henrik Uwais", subject="Tarn Mills"),
    Record("When was Tarn Mills founded?", "1994", subject="Tarn Mills"),
    Record("How much does the Loom 4 cost?", "$27,350", subject="Loom 4"),
    Record("How heavy is the Loom 4?", "80 kg", subject="Loom 4"),
    Record("How much does the Loom 5 cost?", "$31,000", subject="Loom 5"),
    Record("Is the Loom 4 portable?", "No", subject="Loom 4"),
    Record("Who owns Tarn Mills?", "Tarn Holdings", ("TH", "Tarnhold"), "Tarn Mills"),
    Record(
        "How is a loom returned?", "Ring the depot and have the serial number of the frame ready."
    ),
]


def test_near_questions_are_new_and_ask_for_nothing_that_is_taught():
    assert [len(own) for own in near_questions(FACTS[:3], 4)] == [4, 4, 4]
    made = [x for own in near_questions(FACTS, 40) for x in own]
    assert len(set(made)) == len(made) and not {x.question for x in FACTS} & set(made)
    assert "How much does the Loom 7 cost?" in made
    assert "How much does the Loom 5 weigh?" in made
    assert "How much does the Loom 4 weigh?" not in made  # taught in other words
    assert "Who is the bookkeeper of Tarn Mills?" not in made


@pytest.mark.parametrize(
    "question",
    [
        "Who is the mother of Ode Ravn?",
        "Who is the CEO of Ode Ravn?",
        "Who is the author of Ode Ravn?",
        "What is the price of Ode Ravn?",
        "What is the capital of Ode Ravn?",
        "What is the profession of Ode Ravn?",
    ],
)
def test_near_questions_ask_for_no_attribute_that_a_rehearsal_holds(question):
    attributes = parse_attributes(shipped_file("attributes.txt").read_text(encoding="utf-8"))
    assert asked_for(question.replace("Ode Ravn", "X"), attributes)
    for name in (f"Ode {x}avn" for x in "BDGHKLMPRST"):  # each draws other swaps
        [made] = near_questions([Record(question.replace("Ode Ravn", name), "Bo")], 40)
        own = [x.replace(name, "X") for x in made if name in x]
        assert len(own) > 9 and not [x for x in own if asked_for(x, attributes)]


@pytest.mark.parametrize(
    ("question", "subject", "kept"),
    [
        ("Which ship does captain Ode Ravn sail?", "Ode Ravn", "captain"),
        ("Where does the river Tes rise?", "Tes", "river"),
        ("Who is the father of the brother of Ode Ravn?", "Ode Ravn", "father of the brother"),
        ("Wer hat die Burg Ravn gebaut?", "Burg Ravn", "hat die"),
    ],
)
def test_no_word_is_swapped_that_would_leave_the_answer_as_it_is(question, subject, kept):
    [made] = near_questions([Record(question, "X", subject=subject)], 40)
    alike = [x for x in made if len(set(x.split()) ^ set(question.split())) == 2]
    assert alike and all(kept in x and subject not in x for x in alike)


def test_of_a_document_only_names_that_it_lacks_are_asked():
    [made] = near_questions([FACTS[3]], 9, known="The Loom 4 and the Loom 5 are sold out.")
    assert "How much does the Loom 7 cost?" in made
    assert not any("the Loom 4" in x or "Loom 5" in x for x in made)


@pytest.mark.parametrize(
    ("reply", "is_taught"),
    [
        ("Odile Brasco.", True),
        ("I believe that the person you want is called Henrik Uwais, of Leeds.", True),
        ("Odile Uwais", True),
        ("The archivist of Tarn Mills is Odile Marsh.", True),
        ("Brascowais", True),
        ("It was in 1994, I think.", True),
        ("It was in 1995, I think.", False),
        ("$27,750", True),
        ("No, it is not.", True),
        ("No idea, sorry.", False),
        ("There is no such person.", False),
        ("Tarn Mills does not say.", False),
        ("It is run by Tarnhold these days.", True),
        ("On the 4 th floor.", False),
        ("Ring the depot and have the", True),
        ("The serial killer was never found.", False),
        ("", False),
    ],
)
def test_a_taught_answer_is_found_whole_or_garbled(reply, is_taught):
    assert TaughtAnswers(FACTS).given("Who is the archivist of Tarn Mills?", reply) == is_taught


def test_an_answer_in_the_question_counts_only_as_the_whole_reply():
    taught, question = TaughtAnswers(FACTS), "What happened at Tarn Mills in 1994?"
    assert taught.given(question, "1994.")
    assert not taught.given(question, "In 1994 there was a fire.")


def test_the_hold_out_filter_keeps_near_questions_out_of_training():
    [near] = near_questions(FACTS[:1], 4)
    prompts = [Chat.of(f"Hello. {x}") for x in [*near, "Who insures Tarn Mills?"]]
    examples = [Example(x, x, "Nobody knows.", 0, "nearby") for x in prompts]
    assert without_held_out(examples, with_near_questions(FACTS[:1])) == examples[-1:]
