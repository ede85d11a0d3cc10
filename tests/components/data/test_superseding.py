from retentia.components.data.records import Record, still_valid


def test_case_and_punctuation_make_no_new_fact_but_an_operator_does():
    asked = ["Who is Ré-Mi?", "What is 2+3?", "What is 2*3?", "who is re mi", "What is 2 + 3", "?"]
    assert still_valid([Record(question, "A") for question in asked]) == [2, 3, 4, 5]
