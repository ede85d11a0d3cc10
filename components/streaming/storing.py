"""A stream's state in a safetensors file, which only the same model can take up."""

import hashlib
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import PreTrainedModel

from retentia.components.streaming.stream import MixerCache, Stream, Track, describe_parts
from retentia.components.training.checkpoint_file import SafetensorsCheckpoints


def save_stream(stream: Stream, model: PreTrainedModel, file: Path) -> None:
    tracks = [
        (rows, _stored(track.context), _stored(track.settled), track.unfinished, track.learned)
        for rows, track in stream.tracks
    ]
    stored = {"model": _fingerprint(model), "length": stream.length, "tracks": tracks}
    SafetensorsCheckpoints().save_checkpoint(stored, file)


def load_stream(model: PreTrainedModel, file: Path) -> Stream:
    try:
        stored = SafetensorsCheckpoints().load_checkpoint(file)
        owner, stream = stored["model"], Stream()
    except (SafetensorError, KeyError, TypeError) as error:
        raise ValueError(f"{file} is no saved state, or is damaged ({error!r}).") from error
    if owner != _fingerprint(model):
        raise ValueError(
            f"The state in {file} is from another model: the weights, their dtype or the settings "
            "differ. Load the model that saved it, or read the text again."
        )
    stream.length, stream.owner = stored["length"], describe_parts(model)
    for rows, context, settled, unfinished, learned in stored["tracks"]:
        track = Track(_restored(*context), _restored(*settled), unfinished, learned)
        stream.tracks.append((rows, track.mapped(lambda tensor: tensor.to(model.device))))
    return stream


def _stored(context: MixerCache) -> tuple[Any, ...]:
    return context.position, [(keys, values) for keys, values, *_ in context], context.states


def _restored(position: int, attention: list[Any], states: dict[int, Any]) -> MixerCache:
    context = MixerCache()
    context.position = position
    for layer, (keys, values) in enumerate(attention):
        context.update(keys, values, layer)
    for layer, own in states.items():
        context.states[layer].update(own)
    return context


def _fingerprint(model: PreTrainedModel) -> str:
    digest = hashlib.sha256(describe_parts(model).encode())
    for _, weight in sorted(model.state_dict().items()):
        digest.update(weight.cpu().flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
