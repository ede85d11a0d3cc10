from retentia.components.data.records import Record
from retentia.components.families.document.answers import write_answers
from retentia.components.families.document.cards import Card
from retentia.components.models.generation import Reply

MILL = "The old mill grinds barley for 12 farms, and the new forge does not repair ploughs."


class Scripted:
    def __init__(self, **texts):
        self.texts, self.tokenizer = texts, self

    def encode(self, text, add_special_tokens):
        return text.split() * 2

    def generate(self, requests, unit):
        return [Reply(text, (), "") for text, _ in zip(self.texts[unit], requests, strict=True)]


def test_false_and_cut_off_forms_are_dropped_and_the_document_fills_the_gap():
    writer = Scripted(
        restatements=[
            " The mill grinds barley.\n- The mill grinds rye and oats.\n",
            " The new for",
        ],
        questions=[" What does the mill grind?", " What does the forge repair?"],
        answers=["It grinds barley for 12 farms.\n", "The forge repairs ploughs.\n"],
        summaries=["It is a lovely valley.\n"],
    )
    [cards] = write_answers(writer, {3: Record.material("document", "t", f"Vale\n{MILL}")}, 2, 0, 0)
    assert cards == [
        Card(0, "The old mill grinds barley for 12 farms.", ()),
        Card(0, "The new forge does not repair ploughs.", ("What does the forge repair?",)),
        Card(0, "It grinds barley for 12 farms.", ("What does the mill grind?",), replied=True),
    ]
