"""The forward pass of a stateful model: one with a recurrent mixer, or with a CMS.

Padding is cut out and packed documents are parted here, so that no state crosses either. The model
below sees only plain rows.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel
from transformers.modeling_outputs import CausalLMOutputWithPast

from retentia.components.models.context import CACHE, cache_argument, plain_method
from retentia.components.streaming.stream import (
    Forward,
    MixerCache,
    Stream,
    Track,
    describe_parts,
    narrowed,
)

_PADDING, _GOES_ON, _BEGINS = 0, 1, 2


def plain_forward(model: PreTrainedModel) -> Forward:
    """The model as a context reads with it."""
    forward, name = plain_method(model), cache_argument(model)

    def run(tokens: Tensor, positions: Tensor, context: MixerCache | None, keep: int) -> Tensor:
        options = {name: context, "use_cache": context is not None, "logits_to_keep": keep}
        return forward(input_ids=tokens, position_ids=positions, **options).logits

    return run


def read_stream(
    model: PreTrainedModel,
    input_ids: Tensor | None = None,
    attention_mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    labels: Tensor | None = None,
    use_cache: bool | None = None,
    logits_to_keep: int | Tensor = 0,
    **options: Any,
) -> CausalLMOutputWithPast:
    """Of the positions, only a 0 counts: it begins a document. Padding's logits are 0."""
    if input_ids is None or options.get("output_hidden_states"):
        raise ValueError("A model that keeps a state takes `input_ids`, and gives only logits.")
    roles = _roles(input_ids, attention_mask, position_ids)
    stream = _stream(options.get("cache"), options.get("past_key_values"))
    if stream is None and (not model.training if use_cache is None else use_cache):
        stream = Stream()
    keep = logits_to_keep if isinstance(logits_to_keep, int) else 0
    grad = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(grad):  # a CMS needs its gradients
        tokens = input_ids.clone()
        if stream is None:
            logits = _read_apart(model, tokens, roles, keep)
        else:
            logits = _read_on(model, tokens, roles, stream, keep)
    logits = logits[:, -keep:] if isinstance(logits_to_keep, int) else logits[:, logits_to_keep]
    loss = None if labels is None else model.loss_function(logits, labels, logits.shape[-1])
    outputs: dict[str, Any] = {"loss": loss, "logits": logits, CACHE: stream}
    return CausalLMOutputWithPast(**outputs)


def _stream(*given: Any) -> Stream | None:
    cache = next((each for each in given if each is not None), None)
    if cache is None or isinstance(cache, Stream):
        return cache
    if cache.get_seq_length():
        raise ValueError("This cache is from another model: a stateful one returns a `Stream`.")
    return vars(cache).setdefault("stream", Stream())  # the empty one that Transformers starts with


def _roles(tokens: Tensor, mask: Tensor | None, positions: Tensor | None) -> list[tuple[int, ...]]:
    if mask is not None and mask.ndim != 2:
        raise ValueError("A model that keeps a state takes only a mask [rows, tokens] of padding.")
    roles = torch.full_like(tokens, _GOES_ON)
    if positions is not None:
        roles = roles.where(positions != 0, _BEGINS)
    if mask is not None:
        roles = roles.where(mask[:, -tokens.shape[1] :].bool(), _PADDING)
    return [tuple(row) for row in roles.tolist()]


def _documents(roles: tuple[int, ...]) -> list[list[int]]:
    """The slots of each."""
    documents: list[list[int]] = []
    for slot, role in enumerate(roles):
        if role == _BEGINS or (role == _GOES_ON and not documents):
            documents.append([])
        if role != _PADDING:
            documents[-1].append(slot)
    return documents


def _read_apart(model: Any, tokens: Tensor, roles: list[tuple[int, ...]], keep: int) -> Tensor:
    """Without a state to keep, each document is a row. Those of like length are read together."""
    width = tokens.shape[1]
    if all(_PADDING not in own and _BEGINS not in own[1:] for own in roles):
        return _read_rows(model, tokens, keep)
    alike = defaultdict(list)
    for row, own in enumerate(roles):
        for slots in _documents(own):
            alike[len(slots).bit_length()].append(torch.tensor(slots) + row * width)
    head = model.get_output_embeddings().weight
    whole = head.new_zeros(tokens.numel(), len(head))
    for places in alike.values():
        rows = pad_sequence([tokens.flatten()[x] for x in places], True)  # which no token sees
        logits = zip(_read_rows(model, rows, 0), places, strict=True)
        whole[torch.cat(places)] = torch.cat([own[: len(x)] for own, x in logits]).to(whole.dtype)
    return whole.unflatten(0, tokens.shape)


def _read_rows(model: Any, rows: Tensor, keep: int) -> Tensor:
    forward = plain_forward(model)
    if model.levels is None and torch.is_grad_enabled():  # with no state, it can be recomputed
        return forward(rows, torch.arange(rows.shape[1], device=rows.device)[None], None, keep)
    return Track().read(forward, model.levels, rows, keep)


def _read_on(
    model: Any, tokens: Tensor, roles: list[tuple[int, ...]], stream: Stream, keep: int
) -> Tensor:
    """Rows stay together for as long as they are padded and parted alike."""
    if stream.tracks and stream.owner != describe_parts(model):
        raise ValueError("The state is from another model. Start a new one, or `reset` it.")
    if stream.tracks and stream.rows != len(tokens):
        raise ValueError(
            f"The state is of {stream.rows} sequences, and the batch has {len(tokens)}. "
            "Choose its rows with `copy`."
        )
    width, forward, tracks = tokens.shape[1], plain_forward(model), []
    first = max(0, width - keep) if keep else 0  # the first slot whose logits are wanted
    head = model.get_output_embeddings().weight
    logits = head.new_zeros(len(tokens), width - first, len(head))
    for together, shared in stream.tracks or [(list(range(len(tokens))), Track())]:
        alike = defaultdict(list)
        for row in together:
            alike[roles[row]].append(row)
        for own, rows in alike.items():
            track = narrowed(shared, together, rows)
            for slots in _documents(own):
                track = Track() if own[slots[0]] == _BEGINS else track
                wanted = [slot - first for slot in slots if slot >= first]
                last = 0 if len(wanted) == len(slots) else max(1, len(wanted))
                read = track.read(forward, model.levels, tokens[rows][:, slots], last)
                if wanted:
                    logits[torch.tensor(rows)[:, None], wanted] = read.to(logits.dtype)
            tracks.append((rows, track))
    stream.tracks, stream.length = tracks, stream.length + width
    stream.owner = describe_parts(model)
    return logits
