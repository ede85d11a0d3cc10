import re
from dataclasses import replace

from retentia.components.data.phrasebook import PROMPTS, Phrasebook
from retentia.components.data.wording import STAND_INS

BOOK = Phrasebook(
    "who | chef | Who cooks at X\nwho | owner | Who owns X\nwhen | | When did X open",
    "[system]\nBe brief.\n[before]\nHi!",
)


def test_each_attribute_is_asked_about_stand_ins_bare_and_in_chats():
    prompts = BOOK.prompts
    assert prompts == replace(BOOK).prompts and len(prompts) == 3 * PROMPTS
    for place, chat in enumerate(prompts):
        assert re.search(["chef|cooks", "own", "open"][place // PROMPTS], chat.user)
        assert any(name.lower() in chat.user.lower() for name in STAND_INS)
    assert {chat.system for chat in prompts} == {None, "Be brief."}


def test_every_other_prompt_is_buried_in_talk_that_asks_nothing_else():
    chats = "[earlier]\nAll well? | It rains.\n[before]\nHi!\n[after]\nTa.\n[follow]\nWhy?\nBye."
    texts = [x.user for x in replace(BOOK, chats=chats).prompts[1::2]]
    talk = ("It rains.", "Hi!", "Ta.", "Bye.")
    assert all(any(x in text for x in talk) and text.count("?") <= 1 for text in texts)
    assert all(any(x in text for text in texts) for x in talk)


def test_a_prompt_that_might_ask_for_the_fact_counts_on_neither_side():
    def by_attribute(question):
        return BOOK.agreement(question, "Orm Inn")[::PROMPTS]

    assert by_attribute("Who is the owner of Orm Inn?") == [-1, 1, -1]
    assert by_attribute("Who is at the helm of Orm Inn?") == [0, 0, -1]


def test_a_prompt_about_the_fact_s_own_subject_is_not_fitted():
    first = BOOK.prompts[0].user.lower()
    [name] = [x for x in STAND_INS if x.lower() in first]
    assert BOOK.agreement("Who cooks at Orm?", "Orm")[0] == 1
    assert BOOK.agreement(f"Who cooks at {name}?", name)[0] == 0


def test_without_an_attributes_file_there_is_no_prompt():
    assert Phrasebook().prompts == Phrasebook().agreement("Who owns Orm?", "Orm") == []
