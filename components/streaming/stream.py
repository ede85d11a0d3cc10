"""The state of a batch of sequences, which a stateful model returns and takes as its cache.

A `Stream` is made of tracks: rows that stand at the same position of their documents, and so are
computed together. A `Track` holds the mixers' cache, and what the levels of a CMS have learned.
"""

import copy
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor
from transformers import DynamicCache, PreTrainedModel

from retentia.components.streaming.levels import Learned, Levels, learn, offsets_added, take_steps

# From tokens [B, T], their positions, a context and how many last logits are wanted (0: all).
Forward = Callable[[Tensor, Tensor, "MixerCache | None", int], Tensor]


class MixerCache(DynamicCache):
    """Attention's keys and values, and recurrent mixers' states, for rows at one position.

    Tensors have the rows as their first axis, and are replaced but never written to.
    """

    def __init__(self) -> None:
        super().__init__()
        self.position = 0
        self.states: dict[int, dict[str, dict[str, Tensor]]] = defaultdict(
            lambda: defaultdict(dict)
        )

    def read(self, forward: Forward, tokens: Tensor, keep: int = 0) -> Tensor:
        """The logits of the next tokens, which are then part of the context."""
        positions = torch.arange(tokens.shape[1], device=tokens.device)[None] + self.position
        logits = forward(tokens, positions, self, keep)
        self.position += tokens.shape[1]
        return logits

    def mapped(self, change: Callable[[Tensor], Tensor] = lambda tensor: tensor) -> "MixerCache":
        """A copy, with each tensor changed."""
        other = MixerCache()
        other.position, other.layers = self.position, [copy.copy(x) for x in self.layers]
        for layer in other.layers:
            layer.keys, layer.values = change(layer.keys), change(layer.values)  # type: ignore[arg-type, union-attr]
        for index, states in self.states.items():
            for part, state in states.items():
                other.states[index][part] = {name: change(x) for name, x in state.items()}
        return other


_PIECE = 2048  # tokens read at a time without gradients, which bounds the activations


@dataclass
class Track:
    """A CMS learns from a segment once the token after it is known.

    Until then the segment is unfinished. Its tokens are kept, to be read again with gradients.
    """

    context: MixerCache = field(default_factory=MixerCache)  # after all tokens
    settled: MixerCache = field(default_factory=MixerCache)  # before the unfinished segment
    unfinished: Tensor | None = None  # its tokens, [B, up to the shortest period]
    learned: Learned = field(default_factory=dict)

    def read(self, forward: Forward, levels: Levels | None, tokens: Tensor, keep: int) -> Tensor:
        """The logits of `tokens` [B, T], or only the last `keep` of them."""
        logits: list[Tensor] = []

        def emit(piece: Tensor) -> None:
            logits.append(piece)
            if keep:
                logits[:] = [torch.cat(logits, dim=1)[:, -keep:]]

        if levels is None:
            for piece in [tokens] if torch.is_grad_enabled() else tokens.split(_PIECE, dim=1):
                emit(self.context.read(forward, piece, keep))
            return torch.cat(logits, dim=1)

        size, known = levels.segment, 0  # how many of the tokens have given their logits before
        if self.unfinished is not None:
            known, tokens = self.unfinished.shape[1], torch.cat([self.unfinished, tokens], dim=1)
        while tokens.shape[1] > size:
            run = partial(self.settled.read, forward, tokens[:, :size])
            emit(learn(levels, self.learned, run, tokens[:, 1 : size + 1])[:, known:])
            take_steps(levels, self.learned, self.settled.position)
            if not torch.is_grad_enabled():
                self.settled = self.settled.mapped(Tensor.detach)
            self.context, tokens, known = self.settled.mapped(), tokens[:, size:], 0
        with offsets_added(levels, self.learned):
            emit(self.context.read(forward, tokens[:, known:], keep))
        self.unfinished = tokens.clone()
        return torch.cat(logits, dim=1)

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "Track":
        """A copy, with each tensor changed."""
        unfinished = None if self.unfinished is None else change(self.unfinished)
        learned = {name: change(tensor) for name, tensor in self.learned.items()}
        return Track(self.context.mapped(change), self.settled.mapped(change), unfinished, learned)


class Stream:
    """Reading changes it in place. Without attention, its size does not grow."""

    is_compileable = is_croppable = False  # Transformers asks

    def __init__(self) -> None:
        self.tracks: list[tuple[list[int], Track]] = []  # each with its rows of the batch
        self.length = 0  # the tokens that each row was given, padding included
        self.owner = ""  # describes the model that has read them

    @property
    def rows(self) -> int:
        return sum(len(rows) for rows, _ in self.tracks)

    def reset(self) -> None:
        """Forget all, as at the start of a document."""
        self.tracks, self.length = [], 0

    def copy(self, rows: Sequence[int] | None = None) -> "Stream":
        """One that goes on apart from this one. `rows` picks rows, and may repeat them."""
        other, every = Stream(), range(self.rows)
        rows = every if rows is None else [every[row] for row in rows]
        other.length, other.owner = self.length, self.owner
        for own, track in self.tracks:
            if places := [place for place, row in enumerate(rows) if row in own]:
                other.tracks.append((places, narrowed(track, own, [rows[x] for x in places])))
        return other

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self.length

    def batch_select_indices(self, indices: Tensor) -> None:
        self.tracks = self.copy(indices.tolist()).tracks

    reorder_cache = batch_select_indices  # for beam search

    def crop(self, *_: object, **__: object) -> None:
        raise ValueError("A state cannot be wound back, as assisted generation needs.")

    activate_past_recording = crop


def describe_parts(model: PreTrainedModel) -> str:
    """The sizes and settings that decide what a state means."""
    names = ("hidden_size", "num_hidden_layers", "mixer", "channel", "residual", "continuum")
    parts = json.loads(json.dumps([getattr(model.config, name, None) for name in names]))
    return json.dumps(parts, sort_keys=True)


def narrowed(track: Track, rows: list[int], wanted: list[int]) -> Track:
    """A copy of the track of `rows`, for those that are wanted."""
    places = [rows.index(row) for row in wanted]
    return track.mapped(lambda tensor: tensor if rows == wanted else tensor[places])
