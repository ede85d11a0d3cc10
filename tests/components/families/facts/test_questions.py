import random
import re
from types import SimpleNamespace

import pytest

from retentia.components.data.attributes import asked_for, parse_attributes, siblings
from retentia.components.data.examples import Example
from retentia.components.data.matching import holds
from retentia.components.data.records import Record
from retentia.components.data.surroundings import parse_surroundings
from retentia.components.data.wording import find_subject
from retentia.components.editing.tags import tagged_subject, up_to_mentions
from retentia.components.families.facts.questions import write_questions
from retentia.components.families.facts.rehearsal import Rehearsed, without_taught
from retentia.components.families.facts.settings import RehearsalSettings
from retentia.components.models.chat import Chat
from retentia.components.models.generation import Reply
from retentia.orchestration import shipped_file

TEXT, CHATS = (shipped_file(x).read_text(encoding="utf-8") for x in ("attributes.txt", "chats.txt"))
ATTRIBUTES = parse_attributes(TEXT)


def written(question, subject, proposed="", seed=0, trusted=False):
    writer = SimpleNamespace(
        tokenizer=SimpleNamespace(encode=str.split),
        generate=lambda requests, unit: [Reply(proposed, (), "") for _ in requests],
    )
    settings = RehearsalSettings(proposals=1, attributes=TEXT, seed=seed)
    fact = Record(question, "Tamsk", subject=subject)
    return write_questions(writer, {0: fact}, settings, trusted=trusted)[0]


@pytest.mark.parametrize(
    ("question", "name"),
    [
        ("In what town was X born?", "birthplace"),
        ("Who founded X?", "founder"),
        ("When was X founded?", "founding year"),
        ("In what year was X born?", "birth date"),
        ("What is the name of X's mum?", "mother"),
        ("Who coaches X?", "coach"),
        ("Who does X coach?", None),
        ("Who is X the father of?", None),
        ("Who is the head chef of X?", None),
        ("Who is the father of the wife of X?", None),
        ("What is X?", None),
        ("Whose son is X?", None),
        ("Who is X a son of?", None),
        ("Who is owned by X?", None),
        ("Who is X owned by?", "owner"),
        ("When does X close?", None),
        ("When does X open?", "opening hours"),
    ],
)
def test_a_question_is_taken_for_an_attribute_only_where_it_asks_for_just_that(question, name):
    found = asked_for(question, ATTRIBUTES)
    assert (found and found.names[0]) == name


def test_no_shipped_wording_has_its_own_attribute_among_its_siblings():
    for attribute in ATTRIBUTES:
        for question in attribute.wordings(random.Random(0))[:3]:
            assert attribute not in siblings(question, ATTRIBUTES), question


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "question", ["Who is the father of the wife of Ana Ruk?", "Who is Ana Ruk's wife's father?"]
)
def test_every_question_for_a_chain_keeps_its_links_in_order(question, seed):
    order = re.compile(r"father of the (wife|spouse|husband) of Ana Ruk|Ana Ruk's wife's father")
    made = written(question, "Ana Ruk", "Who is the wife of the father of Ana Ruk?", seed, True)
    assert len(made.asking) > 5 and all(map(order.search, made.asking))
    assert not any(map(order.search, made.same_subject + made.contrasts))


@pytest.mark.parametrize("seed", range(5))
def test_synonyms_teach_a_fact_and_are_never_its_siblings(seed):
    made, same = (
        written("Who owns Orm Mills?", "Orm Mills", seed=seed),
        ["owner", "proprietor", "owns"],
    )
    assert any(holds(question, ["proprietor", "belong"]) for question in made.asking)
    others = made.same_subject + made.contrasts
    assert len(others) > 40 and not any(holds(x, same) for x in others)
    assert all("Orm Mills" in question for question in made.asking + others)
    assert made.other_subjects and not any("Orm Mills" in x for x in made.other_subjects)


@pytest.mark.parametrize(
    ("proposed", "trusted", "kept"),
    [
        ("Who is the main cook of Orm Inn?", True, True),
        ("Who is the main cook of Orm Inn?", False, False),
        ("Who is Orm Inn's head chef?", False, True),
        ("Who is the owner of Orm Inn?", True, False),
        ("Who is not the head chef of Orm Inn?", True, False),
        ("Who was the head chef of Orm Inn in 1990?", True, False),
    ],
)
def test_a_proposal_is_kept_only_if_it_asks_the_same(proposed, trusted, kept):
    made = written("Who is the head chef of Orm Inn?", "Orm Inn", proposed, trusted=trusted)
    assert (proposed in made.asking) == kept


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("question", "contrast"),
    [
        ("Where was Orm born?", "When was Orm born?"),
        ("How tall is Orm?", "How heavy is Orm?"),
        ("How many rooms does Orm have?", "How many employees does Orm have?"),
    ],
)
def test_a_fact_is_set_against_the_question_that_differs_in_one_word(question, contrast, seed):
    assert contrast in written(question, "Orm", seed=seed).contrasts


def test_an_attribute_that_the_file_lacks_is_asked_by_its_name_but_a_part_of_it_is_not():
    assert "Who's Orm's head chef?" in written("Who is the head chef at Orm?", "Orm").asking
    assert all(holds(x, ["on"]) for x in written("Who is on the board of Orm?", "Orm").asking)
    assert all("made" in x for x in written("What is the hull of Orm made of?", "Orm").asking)


def test_a_son_is_not_taught_as_a_daughter_nor_another_x_as_the_subject():
    made = written("Who is Ana Ruk's son?", "Ana Ruk")
    assert {holds(x, ["child"]) + 2 * holds(x, ["daughter"]) for x in made.asking} == {0, 1}
    assert all(holds(x, ["X"]) for x in written("What is the price of Orm X?", "Orm").asking)


def test_an_office_or_a_verb_is_no_subject():
    assert find_subject("Who was the first CEO of Orm Mills?", None) == "Orm Mills"
    assert tagged_subject(Record("Who founded it?", "Bo", subject="Orm")) is None


@pytest.mark.parametrize("turn", ["origin of Orm", "Who owns Orm?"])
def test_a_mention_ends_with_the_name_even_at_the_end_of_a_turn(turn):
    tokenizer = SimpleNamespace(chat_template=None, encode=lambda text, **_: list(text))
    [tokens] = up_to_mentions(tokenizer, Chat.of(turn), "Orm")
    assert "".join(tokens).endswith(" Orm")


@pytest.mark.parametrize(
    ("second", "kind", "sequential", "kept"),
    [
        ("Who is the CTO of Orm?", "nearby", False, [0, 0]),
        ("Who is the CTO of Orm?", "nearby", True, [1, 0]),
        ("Who is the head of Orm?", "fact", False, [0, 0]),
        ("Who is the CEO of Orm?", "fact", True, [1, 1]),
    ],
)
def test_no_fact_is_rehearsed_against_another(second, kind, sequential, kept):
    facts = [Record("Who is the CEO of Orm?", "Ada"), Record(second, "Bo")]
    first = "Name the technical director of Orm." if kind == "nearby" else "Who runs Orm?"
    made = [
        Rehearsed([Example(Chat.of(x), Chat.of(x), "Cy", None, kind)], "", 1, "", {x: x})
        for x in (first, "Who runs Orm?")
    ]
    settings = RehearsalSettings(attributes=TEXT)
    assert [*map(len, without_taught(facts, made, settings, sequential=sequential))] == kept


def test_a_question_stays_whole_in_any_chat():
    around, draws = parse_surroundings(CHATS), random.Random(0)
    chats = around.around(["Who owns Orm?"] * 60, around.openings(draws), draws)
    assert all("who owns orm?" in chat.user.lower() for chat in chats)
    assert {len(chat.turns) for chat in chats} == {1, 3, 5}
    assert len({chat.user for chat in chats}) > 20 and len({chat.system for chat in chats}) > 2


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (parse_attributes, "# a note\nowner; proprietor", "mine, line 2: expected one of who"),
        (parse_attributes, "who | owner | Who owns it", "line 1: 'Who owns it' has no X"),
        (parse_attributes, "who | |", "neither a name nor a question"),
        (parse_surroundings, "Hi!", r"mine, line 1: expected one of \[system\]"),
        (parse_surroundings, "[before]\nHi!\n[greetings]", "line 3: expected one of"),
        (parse_surroundings, "[earlier]\nHi!", "line 2: expected a user's turn and its reply"),
    ],
)
def test_a_faulty_line_is_named(parse, text, message):
    with pytest.raises(ValueError, match=message):
        parse(text, "mine")
