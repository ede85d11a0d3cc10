import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from retentia.components.models.chat import Chat, encode_prompt, encode_reply, render_prompt
from tests.tiny import CHAT_TEMPLATE, tiny_tokenizer


def test_a_bare_prompt_is_what_the_chat_template_gives():
    tokenizer = tiny_tokenizer()
    messages = [{"role": "user", "content": "Who?"}]
    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert encode_prompt(tokenizer, Chat.of("Who?")) == expected


def test_a_system_prompt_replaces_the_default_and_a_lead_begins_the_reply():
    assert render_prompt(tiny_tokenizer(), Chat.of("Who?", "Be brief.", "Answer:")) == (
        "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nWho?<|im_end|>\n"
        "<|im_start|>assistant\nAnswer:"
    )


def test_a_template_that_refuses_the_system_role_gets_its_text_in_the_users_turn():
    tokenizer = tiny_tokenizer()
    refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"
    tokenizer.chat_template = refusal + CHAT_TEMPLATE
    assert "user\nBe brief.\n\nWho?" in render_prompt(tokenizer, Chat.of("Who?", "Be brief."))


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        (Chat.of("Who?"), "Question: Who?\nAnswer:"),
        (Chat.of("Who?", lead="Answer:"), "Question: Who?\nAnswer:"),
        (Chat.of("Who?", "Be brief.", "It is\n"), "Be brief.\n\nQuestion: Who?\nAnswer: It is\n"),
    ],
)
def test_a_model_without_a_template_gets_a_plain_format(prompt, text):
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = None
    assert tokenizer.decode(encode_prompt(tokenizer, prompt)) == text


def test_a_reply_gains_no_space_under_a_sentencepiece_tokenizer():
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    trainer = trainers.BpeTrainer(vocab_size=1, show_progress=False)
    backend.train_from_iterator(["Question: Who?\nAnswer: Mara"], trainer)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend)
    prompt = Chat.of("Who?", lead="Mara\n")
    assert tokenizer.tokenize("Mara")[0] == "▁"
    assert tokenizer.convert_ids_to_tokens(encode_reply(tokenizer, prompt, "Mara")) == list("Mara")


def test_a_template_neither_thinks_nor_prints_todays_date():
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = (
        "{{ strftime_now('%d %b %Y') }}{% if enable_thinking is not false %}<think>{% endif %}"
    )
    assert render_prompt(tokenizer, Chat.of("Who?")) == "01 Jan 2025"
