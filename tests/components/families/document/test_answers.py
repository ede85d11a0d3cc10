from retentia.components.data.records import Record
from retentia.components.families.document.answers import write_answers
from retentia.components.families.document.cards import Card
from retentia.components.models.generation import Reply

MILL = "The old mill grinds barley for 12 farms, and the new forge mends iron ploughs."


class Scripted:
    def __init__(self, **texts):
        self.texts, self.tokenizer = texts, self

    def encode(self, text, add_special_tokens):
        return text.split() * 5 if len(text) > 50 else text.split()

    def generate(self, requests, unit):
        return [Reply(text, (), "") for text, _ in zip(self.texts[unit], requests, strict=True)]


def test_false_and_cut_off_forms_are_dropped_and_the_document_fills_the_gap():
    writer = Scripted(
        restatements=[
            " The mill grinds barley.\n- The mill grinds rye and oats.\n",
            " The new for",
        ],
        questions=[" What does the mill grind?", " What does the forge mend?", " is the mill?"],
        answers=["It grinds barley for 12 farms.\n", "The forge mends ships.\n", ""],
        summaries=["It is a lovely valley.\n"],
    )
    [cards] = write_answers(writer, {3: Record.material("document", "t", f"Vale\n{MILL}")}, 3, 0, 0)
    assert cards == [
        Card(0, "The old mill grinds barley for 12 farms.", ("What is the mill?",)),
        Card(0, "The new forge mends iron ploughs.", ("What does the forge mend?",)),
        Card(0, "It grinds barley for 12 farms.", ("What does the mill grind?",), replied=True),
    ]


def test_clauses_of_the_same_words_in_another_order_are_both_taught():
    clauses = ["The ferry sails from Orm to Vale.", "The ferry sails from Vale to Orm."]
    text = "Ferry\nThe ferry sails from Orm to Vale; the ferry sails from Vale to Orm."
    writer = Scripted(restatements=["", ""], questions=[], answers=[], summaries=[""])
    [cards] = write_answers(writer, {0: Record.material("document", "t", text)}, 0, 0, 0)
    assert [card.answer for card in cards] == clauses
