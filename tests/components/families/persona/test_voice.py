"""A persona's file, and the prompts that it makes."""

import pytest

from retentia.components.data.messages import DataError
from retentia.components.families.persona.reader import as_chat, read_persona
from retentia.components.models.chat import Chat, render_prompt
from tests.tiny import tiny_tokenizer

EXAMPLES = "User: Tea?\nAssistant: No.\n\nuser: Why\nnot?\nASSISTANT: Late."
TURNS = ("Tea?", "No.", "Why\nnot?", "Late.")


@pytest.mark.parametrize("system", ["Be terse.", None])
@pytest.mark.parametrize("count", [0, 2, 4])
def test_the_prompt_is_the_chat_that_the_tokenizers_own_template_writes(system, count):
    tokenizer = tiny_tokenizer()
    messages = [{"role": "system", "content": system}] if system else []
    for number, text in enumerate([*TURNS[:count], "Milk?"]):
        messages.append({"role": ("user", "assistant")[number % 2], "content": text})
    wanted = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    prompt = Chat.from_turns(TURNS[:count], system).then("Milk?")
    assert render_prompt(tokenizer, prompt) == wanted


def test_a_model_without_a_template_gets_questions_and_answers():
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = None
    text = render_prompt(tokenizer, Chat.from_turns(TURNS[:2], "Be terse.").then("Milk?"))
    assert text == "Be terse.\n\nQuestion: Tea?\nAnswer: No.\nQuestion: Milk?\nAnswer:"


def test_examples_become_turns_unless_that_is_switched_off():
    text = f"Be terse.\n\n{EXAMPLES}"
    assert as_chat(text) == Chat.from_turns(TURNS, "Be terse.")
    assert as_chat(text, example_turns=False) == Chat.from_turns([], text)
    assert as_chat("  User: Tea?\n  Assistant: No.") == Chat.from_turns(TURNS[:2], None)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_gives_the_same_persona(tmp_path, encoding):
    (path := tmp_path / "voice.txt").write_text(EXAMPLES, encoding, newline="\r\n")
    assert read_persona(path, print, True) == EXAMPLES


@pytest.mark.parametrize(
    ("examples", "line"),
    [("Assistant: No.", 2), ("User: Tea?", 2), ("User: A\nUser: B", 3), ("User: A\nAssistant:", 3)],
)
def test_an_incomplete_example_is_refused_with_its_line(tmp_path, examples, line):
    (path := tmp_path / "voice.txt").write_text(f"Be terse.\n{examples}")
    with pytest.raises(DataError, match=rf"voice\.txt, line {line}: .*example_turns: false"):
        read_persona(path, print, True)


@pytest.mark.parametrize("after", ["\n\n", "\n\nNever greet.\n"])
def test_a_paragraph_after_the_last_example_gets_a_note(tmp_path, after):
    (path := tmp_path / "voice.txt").write_text(EXAMPLES + after)
    read_persona(path, (notes := []).append, True)
    assert ["'Never greet.'" in note for note in notes] == [True] * bool(after.strip())
