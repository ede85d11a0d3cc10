import pytest

from retentia.components.data.examples import Example
from retentia.components.data.holdout import without_held_out
from retentia.components.data.records import MultiHop, Probe, Record
from retentia.components.models.chat import Chat

EDITS = [
    Record(
        "Who is the mother of Orla?",
        "Edda",
        paraphrases=("Who gave birth to Orla?", "who is the mother of Orla"),
        portability=(Probe("Whose child is Orla?", ("Edda",)),),
        locality=(Probe("The age of Orla is", ("9",)),),
    ),
    Record("Who is the father of Orla?", "Milo"),
]
PROBES = [Probe("What is the capital of France?", ("Paris",))]


def example(question, kind, record=0):
    return Example(Chat.of(question), Chat.of(question), "x", record, kind)


@pytest.mark.parametrize(
    ("question", "kind", "kept"),
    [
        ("Who is the mother of Orla?", "fact", True),
        ("Tell me who is the mother of Orla.", "fact", True),
        ("Who is Orla's mother?", "fact", True),
        ("WHO gave birth to Orla", "fact", False),
        ("Tell me who gave birth to Orla.", "fact", False),
        ("Whose child is Orla?", "fact", False),
        ("Who is the father of Orla?", "fact", False),
        ("Orla age", "nearby", False),
        ("Orla size", "nearby", True),
        ("Who was Orla's father?", "nearby", False),
        ("What is the capital city of France?", "nearby", False),
        ("Who is the mother of France?", "nearby", False),
        ("Who is the mother of Peru?", "nearby", True),
        ("What is the capital of France?", "generic", False),
        ("What is the capital of Peru?", "generic", True),
    ],
)
def test_an_example_goes_if_it_is_a_test_item_or_contradicts_a_fact(question, kind, kept):
    other = example(EDITS[1].question, "fact", 1)
    candidate = example(question, kind, None if kind == "generic" else 0)
    assert without_held_out([other, candidate], EDITS, PROBES) == [other, *[candidate] * kept]


def test_a_rewording_that_two_facts_share_teaches_neither():
    shared = [example("Who is the of Orla?", "fact", record) for record in (0, 1)]
    assert without_held_out(shared, EDITS, []) == []
    assert without_held_out(shared[:1], EDITS, []) == shared[:1]


def test_rewordings_of_two_facts_that_differ_only_in_vague_words_teach_neither():
    texts = ["Who is the thing of Orla?", "Can you tell me which is linked with of Orla?"]
    assert not without_held_out([example(x, "fact", i) for i, x in enumerate(texts)], EDITS, [])
    apart = [example(f"{x} was Orla born?", "fact", i) for i, x in enumerate(["When", "Where"])]
    assert without_held_out(apart, EDITS, []) == apart


@pytest.mark.parametrize("kind", ["fact", "nearby", "generic"])
def test_no_wording_of_a_multi_hop_question_is_trained_on(kind):
    case = MultiHop(("Who rules Orm's land?", "Which king has the land of Orm?"), ("Bo",))
    examples = [example(question, kind) for question in case.questions]
    assert without_held_out(examples, [Record("Who is Ann?", "Vale")], []) == examples
    assert without_held_out(examples, [Record("Who is Ann?", "Vale", multi_hop=(case,))], []) == []
