"""An FFN read as a memory, whose keys k are the down projection's inputs, and their statistics.

The second moment C = E[k kᵀ] stands for what an edit must preserve. It is measured on the model's
own samples, or on pieces of a text. A folder holds `layer-N.safetensors` for each layer, with
`moment` [d_ff, d_ff] and with `signature`, the first rows of that layer's down projection, by which
the model is recognised.
"""

import math
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import cast

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from retentia.components.models.chat import Chat, encode_prompt, render_prompt
from retentia.components.models.context import cache_argument
from retentia.components.models.decoder import PackedDecoder
from retentia.components.models.ffn import Projection
from retentia.components.models.generation import Progress, Reply, Request, generate
from retentia.components.models.layout import find_layout
from retentia.components.models.memory import fitting, sized
from retentia.components.models.packing import Pack
from retentia.components.models.prefill import check_tree, prefill

PIECE = 32  # tokens: short, as the prompts of edits are
TURN = 16  # tokens in a sampled question, and in its reply
ROWS = 128

_MARK = "\ue000"

PACK_TOKENS = 1024  # on every device, since a shared opening counts once in each pack

_SIGNATURE_ROWS = 4
_ROUNDING = 0.01  # a model in bfloat16 is still the same model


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
    for chat, reply in sampled_exchanges(model, tokenizer, chats, seed, progress) if chats else ():
        corpus.append([*encode_prompt(tokenizer, chat), *reply.tokens])
    return [sequence for sequence in corpus if sequence]


def sampled_exchanges(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    count: int,
    seed: int,
    progress: Progress,
) -> list[tuple[Chat, Reply]]:
    """Given the template up to the user's words, a chat model writes those too, and replies."""
    opening = render_prompt(tokenizer, Chat.of(_MARK)).partition(_MARK)[0]
    starts = [tokenizer.encode(opening, add_special_tokens=False)] * count
    chats = [Chat.of(x.strip()) for x in _continue(model, tokenizer, starts, TURN, seed, progress)]
    requests = [Request(x, TURN, temperature=1.0, seed=f"{seed}:{i}") for i, x in enumerate(chats)]
    return list(zip(chats, generate(model, tokenizer, requests, progress), strict=True))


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
    # Drawn beforehand, so that no sample depends on its batch.
    blocks = torch.arange(len(starts)).split(ROWS)
    draws = torch.cat([torch.rand(length, len(x), 1, generator=generator) for x in blocks], dim=1)
    texts: list[str] = []

    def write_the_rest() -> None:
        while rows := starts[len(texts) :][: sized(ROWS)]:
            cache = {cache_argument(model): prefill(model, [row[:-1] for row in rows])}
            written = [torch.tensor([row[-1:] for row in rows], device=model.device)]
            totals = []
            for drawn in draws[:, len(texts) :][:, : len(rows)].to(model.device):
                logits = model(input_ids=written[-1], use_cache=True, **cache).logits[:, -1]
                mass = logits[:, : len(tokenizer)].float().softmax(-1).cumsum(-1)  # [rows, V]
                totals.append(mass[:, -1].sum())
                places = torch.searchsorted(mass, drawn * mass[:, -1:])
                written.append(places.clamp(max=mass.shape[1] - 1))
            if not torch.stack(totals).isfinite().all():
                raise FloatingPointError("The model's logits are not finite. Check its weights.")
            for row in torch.cat(written[1:], dim=1).tolist():
                end = next((index for index, token in enumerate(row) if token in special), length)
                texts.append(cast(str, tokenizer.decode(row[:end])))
            if progress:
                progress(len(texts), len(starts), "samples")

    fitting(model, write_the_rest)
    return texts


def _special(tokenizer: PreTrainedTokenizerBase) -> set[int]:
    added = tokenizer.added_tokens_decoder
    return {*tokenizer.all_special_ids, *(index for index in added if added[index].special)}


def down_projection(model: PreTrainedModel, layer: int) -> Projection:
    """The matrix W that these editors change."""
    check_tree(model)
    projections = find_layout(model).projections(layer)
    if "down_proj" not in projections:
        raise ValueError(
            f"Layer {layer} of this model is a mixture of experts, and this editor needs one down "
            "projection that every token passes. Use a dense model, or an editor such as "
            "structural."
        )
    return projections["down_proj"]


def read_keys(
    model: PreTrainedModel, sequences: Sequence[Sequence[int]], layers: Iterable[int], last: int
) -> Iterator[tuple[Pack, dict[int, Tensor], Tensor]]:
    """Each pack, its keys [T, d_ff] by layer, and its stream [T, d] after the layer `last`."""
    decoder = PackedDecoder(model)
    layer_of: dict[nn.Module, int] = {down_projection(model, x).module: x for x in layers}
    keys: dict[int, Tensor] = {}

    def note(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        keys[layer_of[module]] = inputs[0].flatten(0, -2).float().to(model.device)

    for pack in decoder.packs(sequences, PACK_TOKENS):
        hooks = [module.register_forward_pre_hook(note) for module in layer_of]
        try:
            with torch.no_grad():
                stream = next(islice(decoder.states(pack), last + 1, None))
        finally:
            for hook in hooks:
                hook.remove()
        yield pack, dict(keys), stream.float()


def second_moments(
    model: PreTrainedModel, corpus: Sequence[Sequence[int]], layers: range, progress: Progress
) -> tuple[dict[int, Tensor], int]:
    """C by layer, and the number of keys. A shared opening counts once in each pack.

    The huge keys of first tokens count too: an update that ignored them would be multiplied by
    them, and wreck the attention sink of every prompt.
    """
    sums: dict[int, Tensor] = {}
    count = done = 0
    for pack, keys, _ in read_keys(model, corpus, layers, layers[-1]):
        for layer, k in keys.items():  # [T, d_ff]
            sums[layer] = sums[layer].addmm_(k.T, k) if layer in sums else k.T @ k
        count, done = count + len(pack.tokens), done + len(pack.members)
        progress(done, len(corpus), "texts")
    for layer, total in sums.items():
        if not total.div_(count).isfinite().all():
            raise FloatingPointError(f"The keys of layer {layer} are not finite. Check the model.")
    return sums, count


def save_statistics(folder: Path, model: PreTrainedModel, moments: dict[int, Tensor]) -> None:
    """Write a float32 file for each layer."""
    for layer, moment in moments.items():
        tensors = {"moment": moment.cpu().contiguous(), "signature": _signature(model, layer)}
        save_file(tensors, folder / f"layer-{layer}.safetensors")


def load_moment(folder: Path | None, model: PreTrainedModel, layer: int) -> Tensor:
    """C in float64, since its eigenvalues span more than float32 resolves."""
    own = _signature(model, layer)
    files = {int(x.stem[6:]): x for x in folder.glob("layer-*.safetensors")} if folder else {}
    if not files:
        raise ValueError(
            "This editor needs key statistics. Under `needs`, point `statistics` at a stage that "
            "uses edit.statistics."
        )
    if layer not in files:
        raise ValueError(
            f"The statistics cover layers {min(files)}:{max(files) + 1}, and the editor writes to "
            f"layer {layer}. Widen `layers` of edit.statistics, or edit other layers."
        )
    try:
        stored = load_file(files[layer])
    except (OSError, SafetensorError) as error:
        raise ValueError(f"The statistics {files[layer]} cannot be read: {error}") from error
    theirs = stored["signature"]
    if theirs.shape != own.shape or (theirs - own).norm() > _ROUNDING * own.norm():
        sizes = f"{theirs.shape[1]} channels, not {own.shape[1]}"
        raise ValueError(
            f"The statistics are those of another model: its layer {layer} has "
            f"{'other weights' if theirs.shape == own.shape else sizes}. "
            "Give edit.statistics the model that is edited."
        )
    return stored["moment"].to("cpu" if model.device.type == "mps" else model.device).double()


def damped_inverse(moment: Tensor, damping: float) -> Tensor:
    """(C + εI)⁻¹ in float32. ε is `damping` times C's median diagonal entry.

    The mean would be that of the first tokens' few huge channels.
    """
    damped = moment.clone()
    damped.diagonal().add_(damping * moment.diagonal().median())
    factor, failed = torch.linalg.cholesky_ex(damped)
    if failed:
        raise ValueError(
            "The key statistics cannot be inverted. Raise `damping`, or give edit.statistics "
            "more tokens."
        )
    return torch.cholesky_inverse(factor).float()


def _signature(model: PreTrainedModel, layer: int) -> Tensor:
    rows = down_projection(model, layer).weight[:_SIGNATURE_ROWS]
    return rows.detach().cpu().float().contiguous()
