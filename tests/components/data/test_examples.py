import pytest

from retentia.components.data.examples import (
    EXAMPLES_FILE,
    Example,
    encode_example,
    load_examples,
    save_examples,
)
from retentia.components.models.chat import Chat, Message
from tests.tiny import tiny_tokenizer

EXAMPLE = Example(
    Chat.of("Où?"), Chat.of("Ici.\u2028Où?", "Brief.", "Answer:"), " Ici<|im_end|>", 3
)


def test_examples_come_back_as_saved_from_a_readable_file(tmp_path):
    examples = [EXAMPLE, Example(Chat.of("Hi"), Chat.of("Hi"), "Hello", None, "generic")]
    save_examples(examples, tmp_path)
    assert load_examples(tmp_path) == examples
    assert "Où?" in (tmp_path / EXAMPLES_FILE).read_text(encoding="utf-8")


def test_earlier_turns_are_stored_too(tmp_path):
    chat = Chat.from_turns(["Tea?", "No.", "Milk?"], "Be terse.")
    save_examples([example := Example(Chat.of("Milk?"), chat, "No.", 0)], tmp_path)
    assert load_examples(tmp_path) == [example]


def test_a_file_in_format_1_opens(tmp_path):
    (tmp_path / EXAMPLES_FILE).write_text(
        '{"format": 1, "student": {"user": "Q?", "system": null, "lead": ""}, "teacher": {"user": '
        '"C. Q?", "system": "S", "lead": "Answer:"}, "answer": " A", "record": 0, "kind": "fact", '
        '"given": true}\n'
    )
    teacher = Chat((Message("system", "S"), Message("user", "C. Q?")), "Answer:")
    assert load_examples(tmp_path) == [Example(Chat.of("Q?"), teacher, " A", 0, given=True)]


@pytest.mark.parametrize(
    ("line", "message"),
    [('{"format": 9}', "line 1 has format 9.*Upgrade"), ("[1]", "line 1: not a rehearsal")],
)
def test_a_newer_or_broken_file_is_refused_with_its_line(tmp_path, line, message):
    (tmp_path / EXAMPLES_FILE).write_text(line)
    with pytest.raises(ValueError, match=message):
        load_examples(tmp_path)


def test_another_kind_of_folder_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"cortex\.rehearse"):
        load_examples(tmp_path)


def test_only_the_teacher_sees_the_context_and_both_share_the_answer():
    tokenizer = tiny_tokenizer()
    student, teacher, answer = map(tokenizer.decode, encode_example(tokenizer, EXAMPLE))
    assert "Ici" in teacher and "Ici" not in student
    assert answer == EXAMPLE.answer
