"""Token sequences that stand for what a model knows: its own samples, or pieces of a text."""

import math
import random
import re
from collections.abc import Sequence
from typing import cast

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from retentia.components.models.chat import Chat, encode_prompt, render_prompt
from retentia.components.models.generation import Progress, Request, generate
from retentia.components.models.prefill import cache_argument, prefill

PIECE = 32  # tokens: short, as the prompts of edits are
TURN = 16  # tokens in a sampled question, and in its reply
ROWS = 128

_MARK = "\ue000"


def sampled_corpus(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    tokens: int,
    seed: int,
    progress: Progress,
) -> list[list[int]]:
    """About `tokens` that the model writes. A chat model writes half of them as conversations."""
    pieces = math.ceil(tokens / PIECE)
    chats = pieces // 2 if tokenizer.chat_template else 0
    texts = sample_texts(model, tokenizer, pieces - chats, PIECE, seed, progress)
    corpus = [tokenizer.encode(text) for text in texts]
    if chats:
        # Given the template up to the user's words, a chat model writes those too.
        opening = render_prompt(tokenizer, Chat.of(_MARK)).partition(_MARK)[0]
        starts = [tokenizer.encode(opening, add_special_tokens=False)] * chats
        turns = _continue(model, tokenizer, starts, TURN, seed, progress)
        requests = [
            Request(Chat.of(turn.strip()), TURN, temperature=1.0, seed=f"{seed}:{index}")
            for index, turn in enumerate(turns)
        ]
        replies = generate(model, tokenizer, requests, progress)
        for request, reply in zip(requests, replies, strict=True):
            corpus.append([*encode_prompt(tokenizer, request.prompt), *reply.tokens])
    return [sequence for sequence in corpus if sequence]


def text_corpus(
    tokenizer: PreTrainedTokenizerBase, text: str, tokens: int, seed: int
) -> list[list[int]]:
    """Up to about `tokens` from all over `text`. A chat model gets half as the user's turns."""
    pieces = re.findall(rf"(?:\S{{1,{PIECE}}}\s*){{1,{PIECE}}}", text)
    random.Random(seed).shuffle(pieces)
    corpus: list[list[int]] = []
    for piece in map(str.strip, pieces):
        plain = tokenizer.encode(piece)
        in_chat = tokenizer.chat_template and len(corpus) % 2
        corpus.append(encode_prompt(tokenizer, Chat.of(piece)) if in_chat else plain)
        if (tokens := tokens - len(plain)) <= 0:
            break
    return corpus


def sample_texts(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    count: int,
    length: int,
    seed: int,
    progress: Progress | None = None,
) -> list[str]:
    """Texts of up to `length` tokens. Each opens with a random one, so that their topics vary."""
    ordinary = sorted(set(range(len(tokenizer))) - _special(tokenizer))
    firsts = random.Random(seed).choices(ordinary, k=count)
    lead = [token for token in tokenizer.encode("a")[:1] if token == tokenizer.bos_token_id]
    starts = [[*lead, first] for first in firsts]
    rests = _continue(model, tokenizer, starts, length - 1, seed, progress)
    pairs = zip(firsts, rests, strict=True)
    return [cast(str, tokenizer.decode([first])) + rest for first, rest in pairs]


@torch.no_grad()
def _continue(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    starts: Sequence[list[int]],
    length: int,
    seed: int,
    progress: Progress | None,
) -> list[str]:
    """A sample after each of equally long starts, as far as its first special token.

    It draws from the whole distribution, since the names that edits are about are rare tokens.
    """
    generator, special = torch.Generator().manual_seed(seed), _special(tokenizer)
    texts: list[str] = []
    for offset in range(0, len(starts), ROWS):
        rows = starts[offset : offset + ROWS]
        cache = {cache_argument(model): prefill(model, [row[:-1] for row in rows])}
        written = [torch.tensor([row[-1:] for row in rows], device=model.device)]
        for _ in range(length):
            logits = model(input_ids=written[-1], use_cache=True, **cache).logits[:, -1]
            mass = logits[:, : len(tokenizer)].float().softmax(-1).cumsum(-1)  # [rows, V]
            if not mass[:, -1].isfinite().all():
                raise FloatingPointError("The model's logits are not finite. Check its weights.")
            draws = torch.rand(len(rows), 1, generator=generator).to(mass.device)
            written.append(torch.searchsorted(mass, draws * mass[:, -1:]))
        for row in torch.cat(written[1:], dim=1).tolist():
            end = next((index for index, token in enumerate(row) if token in special), length)
            texts.append(cast(str, tokenizer.decode(row[:end])))
        if progress:
            progress(len(texts), len(starts), "samples")
    return texts


def _special(tokenizer: PreTrainedTokenizerBase) -> set[int]:
    added = tokenizer.added_tokens_decoder
    return {*tokenizer.all_special_ids, *(index for index in added if added[index].special)}
