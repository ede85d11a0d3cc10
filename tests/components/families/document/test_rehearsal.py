import csv
import random
from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retentia.components.data.records import Probe, Record
from retentia.components.families.document.cards import (
    CARDS_FILE,
    Card,
    coverage,
    read_cards,
    save_cards,
    with_headwords,
)
from retentia.components.families.document.parts import Part
from retentia.components.families.document.rehearsal import (
    about_anything,
    about_sentence,
    passages,
    question_of,
    strays,
)
from retentia.components.families.document.task import DocumentTask
from retentia.components.families.document.templates import keyword_questions, with_other_names

lengths = st.lists(st.lists(st.integers(1, 30), min_size=1, max_size=8), max_size=4)


@given(lengths, st.integers(1, 50))
@settings(derandomize=True, max_examples=60, deadline=None)
def test_passages_hold_every_sentence_in_order_within_the_limit(paragraphs, limit):
    made = tuple(
        tuple(" ".join([f"w{i}x{j}"] * count) for j, count in enumerate(own))
        for i, own in enumerate(paragraphs)
    )
    runs = passages(Part(("Title",), made), limit)
    assert [x for run in runs for x in run] == [x for own in made for x in own]
    assert all(len(run) == 1 or len(" ".join(run).split()) <= limit for run in runs)


def test_answers_that_begin_alike_get_a_rare_word_of_their_own_in_front():
    answers = ["The ferry carries timber.", "The ferry runs on methanol.", "Dogs are welcome."]
    assert list(with_headwords(answers, lambda text: ord(text[0])).values()) == [
        "Carries: The ferry carries timber.",
        "Methanol: The ferry runs on methanol.",
        "Dogs are welcome.",
    ]


def test_keyword_questions_differ_and_keep_names_whole():
    sentence = "It was bought by the Ulvay Island Trust for 900 crowns."
    made = list(islice(keyword_questions(sentence, ["Ferries"], "", random.Random(0)), 40))
    assert len(set(made)) > 35 and any("Ferries" in question for question in made)
    assert all(("Ulvay" in x) == ("Ulvay Island Trust" in x) for x in made)
    assert not list(keyword_questions("It is.", [], "", random.Random(0)))


@pytest.mark.parametrize(
    ("reply", "question"),
    [
        (" Who runs it? He", "Who runs it?"),
        (" Who runs it and", None),
        (" Who built the Orlin Bridge?", None),
    ],
)
def test_a_question_is_kept_only_if_it_is_whole_and_on_the_document(reply, question):
    [request] = about_sentence("Ana runs it.", ["Ferries"], 1, 0, "Part 1")
    assert question_of(request, reply) == question


def test_cards_come_back_as_written_and_no_cell_is_a_formula(tmp_path):
    cards = [
        Card(0, '=1+1, "naïve"; 007', ("-5 or 5?", "Why?")),
        Card(1, "'=quoted", ()),
        Card(1, "'tis 1,5", ("@home?",)),
    ]
    save_cards(cards, tmp_path)
    assert read_cards(tmp_path / CARDS_FILE, 2, pytest.fail) == cards
    with (tmp_path / CARDS_FILE).open(encoding="utf-8-sig", newline="") as file:
        assert not [x for row in csv.reader(file) for x in row if x.startswith(tuple("=+-@"))]


@pytest.mark.parametrize("part", ["0", "3", "two", "1.5"])
def test_a_card_of_an_unknown_part_is_refused_with_its_line(tmp_path, part):
    (tmp_path / "x.csv").write_text(f"part;answer;questions\n1;a;b?\n{part};c;d?\n")
    with pytest.raises(ValueError, match=r"line 3: 'part' is .* 1 to 2"):
        read_cards(tmp_path / "x.csv", 2, pytest.fail)


def test_coverage_is_the_share_of_a_part_s_words_that_its_answers_have():
    parts = [
        Record.material("document", "a", "Title\nDogs sleep. Cats hunt."),
        Record.material("document", "b", "Title\nBees hum."),
    ]
    first, second = coverage(parts, [Card(0, "Dogs sleep.", ("Who sleeps?",))])
    assert (first.coverage, first.missing, first.questions) == (0.5, ["cats", "hunt"], 1)
    assert (second.coverage, second.answers) == (0, 0)


def test_the_context_is_the_part_with_the_answer_even_where_retrieval_misses_it():
    parts = ("Boats\nThe Petrel is fast.", "Fuel\nShe runs on methanol.", "Food\nEel pie.")
    questions = (Probe("What does the Petrel burn?", ("methanol",)), Probe("Any pie?", ("eel",)))
    task = DocumentTask(parts, questions, retrieved=1, reply_tokens=8)
    assert [item.record for item in task.items] == [1, 2]
    assert task.recall() == 0.5


def test_a_question_strays_if_it_names_what_the_text_does_not():
    text = "Ansherra > Government\nThe flag is green."
    assert strays("What colour is the flag of the United States?", text)
    assert not strays("Where can I see Ansherra's flag?", text)


def test_at_most_half_of_the_unrelated_questions_take_a_common_word_of_the_document():
    def topics(count):
        requests = about_anything("Milo keeps bees and geese in the orchard.", count, seed=0)
        return [request.prompt.lead.rpartition("Topic: ")[2].split()[0] for request in requests]

    own = {"keeps", "bees", "geese", "orchard"}
    assert len(own.intersection(topics(4))) == 2
    assert own <= set(topics(20)) and "Milo" not in topics(20)


def test_templated_questions_keep_words_with_vowel_marks_whole():
    sentence = "भारत की राजधानी दिल्ली"
    asked = islice(keyword_questions(sentence, (), "", random.Random(0)), 20)
    foreign = {word.rstrip("?") for question in asked for word in question.split()}
    assert {word for word in foreign if not word.isascii()} == set(sentence.split())


def test_a_namesake_has_none_of_the_names_of_a_question_on_the_title():
    asked = ["When did Mara Teskov see Orlin?", "Teskov: what did she build?", "Who saw Orlin?"]
    renamed = with_other_names(asked, "Mara Teskov", ["Ida Lund"], random.Random(0))
    assert list(renamed) == ["When did Ida Lund see Ida Lund?", "Ida Lund: what did she build?"]
    framed = ["About Mara Teskov. Who is she?", "Name the bridge of Mara Teskov."]
    renamed = with_other_names(framed, "Mara Teskov", ["Ida Lund"], random.Random(0))
    assert list(renamed) == [x.replace("Mara Teskov", "Ida Lund") for x in framed]
    assert list(with_other_names(asked, "Mara Teskov", [], random.Random(0))) == []
