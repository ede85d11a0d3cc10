from collections import Counter
from itertools import product
from types import SimpleNamespace

import pytest

from retentia.components.data.messages import DataError
from retentia.components.data.records import Record
from retentia.components.data.surroundings import parse_surroundings
from retentia.components.data.wording import content_words
from retentia.components.evaluation.asking import ask
from retentia.components.evaluation.chats import ChatFiles, Chats
from retentia.components.evaluation.comparison import Comparison, ItemResult
from retentia.components.evaluation.task import Attempt, EvalItem
from retentia.components.families.facts.task import SCORING, FactsTask
from retentia.components.models.generation import Reply
from retentia.orchestration import shipped_file

FACTS = tuple(
    Record(f"Who owns boat {i}?", f"Owner{i // 2}", paraphrases=(f"Whose is boat {i}?",))
    for i in range(30)
)


class Scripted:
    """Writes `text` a character a token, and then ends its turn."""

    tokenizer = SimpleNamespace(encode=lambda text, **_: list(text))

    def __init__(self, text):
        self.text = text

    def generate(self, requests, unit):
        [request] = requests
        for end in range(1, len(self.text) + 1):
            if end == request.max_tokens or request.stop(self.text[:end]):
                return [Reply(self.text[:end], (), "")]
        return [Reply(self.text, (), "<end>")]


@pytest.mark.parametrize(
    ("answer", "reply", "stops"),
    [
        ("Ada Voss", "Ada Voss.", True),
        ("Ada Voss", "Ada Voss.\n\n", True),
        ("Ada Voss", "Milo Voss is married to Ada Voss.", True),
        ("Ada Voss", "Ada Voss. Ada Voss.", False),
        ("Ada Quill", "Ada Quill Quill", False),
        ("Ada Voss", "Ada Voss.\n\nWho else?", False),
        ("Ada Voss", "Ada Voss, " + "and so on, " * 9, False),
        ("No", "No, he has no wife.", True),
        ("No", "No. No.", False),
        ("Nobody.\n\nHe lives alone.", "Nobody.\n\nHe lives alone.", True),
        ("Nobody.\n\nHe lives alone.", "Nobody. He lives alone. He lives alone.", False),
    ],
)
def test_a_right_reply_stops_if_it_says_the_answer_once_and_ends(answer, reply, stops):
    item = EvalItem("efficacy", "Who is married to Milo Voss?", answer)
    [[attempt]] = ask(Scripted(reply), [item], 40, "replies")
    assert (attempt.score, attempt.stops) == (1, stops)


def test_an_answer_in_a_further_paragraph_does_not_count():
    [[attempt]] = ask(Scripted("Hm.\n\nAda"), [EvalItem("efficacy", "Who?", "Ada")], 40, "replies")
    assert (attempt.score, attempt.reply) == (0, "Hm.")


def test_each_fact_is_asked_once_in_each_facet_and_twice_in_other_words():
    items = FactsTask(FACTS, (), 4, Chats()).items
    chats = [x for x in items if x.plain is not None]
    assert set(Counter((x.record, x.facet) for x in chats).values()) == {1} and len(chats) == 120
    assert set(Counter((x.record, items[x.plain].facet) for x in chats).values()) == {2}
    assert all(x.question == items[x.plain].question for x in chats)
    assert {x.frame.system for x in chats} == {None, *Chats().system_prompts}
    taught = {(x.question, x.answer) for x in FACTS}
    for item in (x for x in chats if x.facet == "chat_after_fact"):
        assert item.frame.turns in taught and item.frame.turns[1] != item.expected


def test_no_chat_of_the_evaluation_is_one_of_the_rehearsal_s_in_other_words():
    chats, text = Chats(), shipped_file("chats.txt").read_text(encoding="utf-8")
    turns = (" ".join(x[start : start + 2]) for x in chats.turns for start in (0, 2))
    wrappers = (x.replace("{question}", "") for x in chats.wrappers)
    around = parse_surroundings(text)
    for entries, lines in [
        (chats.system_prompts, around.system),
        (turns, around.earlier + around.follow),
        (wrappers, around.before + around.after),
    ]:
        for entry, line in product(entries, filter(content_words, lines)):
            shared = content_words(entry) & content_words(line) - {"i", "m", "my", "t", "this"}
            assert len(shared) < min(2, len(content_words(line))), (entry, line)


def test_one_more_fact_leaves_the_stored_replies_of_the_others_valid():
    def keys(facts):
        task = FactsTask(facts, (), 4, Chats())
        return {repr(key) for key, _ in task.groups(list(range(len(task.items))))}

    assert keys(FACTS[:5]) < keys(FACTS[:6])


def test_a_superseded_answer_is_no_earlier_turn():
    facts = (Record("A?", "old"), Record("B?", "b"), Record("A?", "new"))
    items = FactsTask(facts, (), 4, Chats()).items
    assert [x.frame.turns for x in items if (x.facet, x.record) == ("chat_after_fact", 1)] == [
        ("A?", "new")
    ]


def test_stops_is_a_share_of_the_right_replies_and_chats_leave_cr_alone():
    original = {"vanilla": [Attempt(0.0, "")], "context": [Attempt(1.0, "")]}
    results = [
        ItemResult(x, original).with_updated(
            [Attempt(float(x.facet != "chat_casual"), "", stops=x.facet != "chat_later")]
        )
        for x in FactsTask(FACTS, (), 4, Chats()).items
    ]
    found = Comparison(results, SCORING).metrics()
    assert (found["cr"], found["cr_chat"], found["stops"]) == (1, 3 / 4, 4 / 5)


def test_rows_of_one_chat_follow_one_another(tmp_path):
    (path := tmp_path / "turns.csv").write_text("user,assistant,chat\na,b,1\nc,d,\ne,f,1\ng,h,\n")
    assert ChatFiles(turns=path).read().turns == (("a", "b", "e", "f"), ("c", "d"), ("g", "h"))


@pytest.mark.parametrize(
    ("option", "name", "text", "message"),
    [
        ("wrappers", "a.txt", "Hi {question}\n\nHi {Question}\n", "line 3.*must have {question}"),
        ("wrappers", "a.csv", "wrapper\n{question} {question}\n", "line 2.*once"),
        ("system_prompts", "a.txt", " \n", "empty"),
        ("turns", "a.csv", "user,assistant\nHi,\n", "line 2.*'assistant' is empty"),
        ("turns", "a.csv", "user,reply text\nHi,Ho\n", "assistant"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, option, name, text, message):
    (path := tmp_path / name).write_text(text)
    with pytest.raises(DataError, match=message):
        ChatFiles(**{option: path}).read()
