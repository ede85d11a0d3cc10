"""An answer's tokens: after a bare prompt, or as a whole turn of a chat."""

from transformers import PreTrainedTokenizerBase

from retentia.components.models.chat import Chat, encode_reply


def encode_continuation(tokenizer: PreTrainedTokenizerBase, prompt: str, answer: str) -> list[int]:
    """The answer's token ids as the model would write them after the prompt and a space."""
    before = tokenizer.encode(prompt, add_special_tokens=False)
    whole = tokenizer.encode(f"{prompt} {answer}", add_special_tokens=False)
    if whole[: len(before)] == before:
        return whole[len(before) :]
    return tokenizer.encode(f" {answer}", add_special_tokens=False)


def encode_turn(tokenizer: PreTrainedTokenizerBase, prompt: Chat, answer: str) -> list[int]:
    """The answer's token ids as the model's whole reply, with the end of the turn."""
    space = "" if tokenizer.chat_template else " "
    return encode_reply(tokenizer, prompt, space + answer) + _end_of_turn(tokenizer)


def _end_of_turn(tokenizer: PreTrainedTokenizerBase) -> list[int]:
    # Not always the end of the text: Gemma, for one, has a token for each.
    if tokenizer.chat_template:
        turns = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "\ue000"}]
        closing = str(tokenizer.apply_chat_template(turns, tokenize=False)).rpartition("\ue000")[2]
        for token in tokenizer.encode(closing, add_special_tokens=False):
            if token in tokenizer.added_tokens_decoder:
                return [token]
    return [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]
