"""Reads FFNs' inputs for the editor `keyed`. The layers below its writes run once a sequence."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import torch
from torch import Tensor

from retentia.components.cortex.targets import Lesson, compute_entries
from retentia.components.data.examples import Example
from retentia.components.data.wording import find_subject, rewordings
from retentia.components.editing.interface import Bench
from retentia.components.editing.keyed_settings import KeyedSettings
from retentia.components.editing.keys import KeyedWrite, whitening
from retentia.components.models.chat import Chat, encode_prompt
from retentia.components.models.decoder import PackedDecoder, Written
from retentia.components.models.ffn import FFN, read_matrices, replace_matrices
from retentia.components.models.packing import Pack
from retentia.components.models.prefill import prefix_tree

Tokens = tuple[int, ...]
Writes = Mapping[int, KeyedWrite]  # by layer


@dataclass(frozen=True)
class Reading:
    """One layer's view of some sequences. A token that several share is there once."""

    inputs: Tensor  # [T, d], the FFN's, in float32
    sizes: Tensor  # [T], the root mean square of what a write would have to outweigh, if asked for
    nodes: list[Tensor]  # for each sequence, the row of each of its tokens


def recast_prompts(example: Example, count: int) -> list[Chat]:
    """A generic question in other forms. Else a form that only the fact has would open its key."""
    question = example.student.user
    recast = rewordings(question, find_subject(question, None), random.Random(question))
    return [Chat.of(text) for text in islice(recast, count)]


class LayerReader:
    """Built on the original model. It reads the layers of `settings`, from `first` up."""

    def __init__(
        self,
        bench: Bench,
        decoder: PackedDecoder,
        settings: KeyedSettings,
        lesson: Callable[[Example], Lesson],
    ) -> None:
        self.bench, self.decoder, self._settings, self._lesson = bench, decoder, settings, lesson
        layers, ffns = settings.written_layers(decoder.depth), decoder.layout.ffns
        self.first = layers.start
        self.entries: dict[Tokens, Tensor] = {}  # streams before `first`; an edit empties it
        self._unwritten = [(ffns[layer], read_matrices(ffns[layer])) for layer in layers]
        self._generic: dict[int, Reading] = {}
        self._bases: dict[int, Tensor] = {}
        self._start = self.first
        self._carried: dict[Tokens, Tensor] = {}  # streams before `_start`

    def begin(self, entries: dict[Tokens, Tensor]) -> None:
        """Forget the last edit's sequences. `entries` are those that are known already."""
        self._start, self._carried, self.entries = self.first, {}, entries

    def carry(self, layer: int) -> None:
        """The writes below `layer` are settled for this edit, so a sequence passes them once."""
        if self.decoder.path != "whole":  # which cannot resume from a stream
            self._start = layer

    def tokens(self, example: Example) -> Tokens:
        return self._lesson(example).student

    def load(self, sequences: Sequence[Tokens]) -> dict[Tokens, Tensor]:
        """Their entries. Those that are loaded together share the work on their beginnings."""
        new = [sequence for sequence in sequences if sequence not in self.entries]
        self.entries |= compute_entries(self.decoder, new, self._settings)
        return {x: self.entries[x] for x in sequences if x in self.entries}

    @torch.no_grad()
    def read(
        self, sequences: Sequence[Tokens], layer: int, writes: Writes, *, sized: bool = False
    ) -> Reading:
        """With `writes` in the layers below. Only `sized` runs the FFN, which each edit widens."""
        decoder, start, known = self.decoder, self._start, self._streams(sequences, writes)
        tree, seen = prefix_tree(sequences), list[Tensor]()
        nodes = [*map(torch.tensor, tree.paths)]
        shape = len(tree.tokens), decoder.layout.head.in_features
        inputs, sizes = (torch.zeros(x, device=decoder.device) for x in (shape, shape[:1]))

        def tap(ffn: FFN, x: Tensor, *routing: Tensor) -> Tensor:
            seen[:] = x, ffn(x, *routing) if sized else torch.zeros_like(x)
            return seen[1]

        def read_pack(pack: Pack) -> None:
            stream = self._before(layer + 1, pack, sequences, start, known, {**writes, layer: tap})
            x, output = (each.flatten(0, -2) for each in seen)
            outweighed = decoder.outweighed(stream, output)
            rows = pack.spread([nodes[member] for member in pack.members])
            inputs[rows], sizes[rows] = x.float(), outweighed.float().square().mean(dim=-1).sqrt()

        decoder.read_packs(sequences, read_pack, self._settings.pack_tokens)
        return Reading(inputs, sizes if sized else sizes[:0], nodes)

    def _streams(self, sequences: Sequence[Tokens], writes: Writes) -> Mapping[Tokens, Tensor]:
        """Those before the layer at which reading starts."""
        known = self.load(sequences)
        if self._start == self.first:
            return known
        new = [x for x in sequences if x not in self._carried]

        def carry(pack: Pack) -> None:
            stream = self._before(self._start, pack, new, self.first, known, writes).cpu()
            for member, nodes in zip(pack.members, pack.nodes, strict=True):
                self._carried[new[member]] = stream[nodes]

        self.decoder.read_packs(new, carry, self._settings.pack_tokens)
        return self._carried

    def _before(
        self,
        layer: int,
        pack: Pack,
        sequences: Sequence[Tokens],
        start: int,
        known: Mapping[Tokens, Tensor],
        writes: Mapping[int, Written],
    ) -> Tensor:
        """The pack's stream before `layer`, from the `known` ones before `start`."""
        own = [known[sequences[member]] for member in pack.members if known]
        hidden = pack.spread(own).to(self.decoder.device) if own else None
        streams = self.decoder.states(pack, start=start, hidden=hidden, writes=writes)
        return next(islice(streams, layer - start, None))

    @contextmanager
    def original_model(self) -> Iterator[None]:
        written = [(ffn, read_matrices(ffn)) for ffn, _ in self._unwritten]
        start, self._start = self._start, self.first  # carried streams have passed the writes
        try:
            for ffn, matrices in self._unwritten:
                replace_matrices(ffn, matrices)
            yield
        finally:
            self._start = start
            for ffn, matrices in written:
                replace_matrices(ffn, matrices)

    def generic_inputs(self, generic: Sequence[Example], layer: int) -> Tensor:
        """The original model's, at the tokens of these generic examples."""
        reading, allowed = self._read_generic(layer), set(generic)
        pairs = zip(self.bench.generic, reading.nodes, strict=True)
        rows = [nodes for example, nodes in pairs if example in allowed]
        return reading.inputs[torch.cat(rows).unique() if rows else []]

    def generic_basis(self, layer: int) -> Tensor | None:
        """A key that is short in this basis varies little over ordinary text."""
        if not self.bench.generic:
            return None
        if layer not in self._bases:
            inputs = self._read_generic(layer).inputs
            self._bases[layer] = whitening(inputs - inputs.mean(dim=0), floor=1)
        return self._bases[layer]

    def prompt_ends(self, chats: Sequence[Chat], layer: int) -> Tensor:
        """[N, d]: the original model's inputs at the last token of each."""
        prompts = [tuple(encode_prompt(self.bench.tokenizer, chat)) for chat in chats]
        entries, self.entries = self.entries, {}  # so that rounding owes nothing to this edit
        with self.original_model():
            reading = self.read(prompts, layer, {})
        self.entries = entries
        return reading.inputs[[int(nodes[-1]) for nodes in reading.nodes]]

    def generic_length(self, layer: int) -> Tensor:
        """The usual length of the stream there, in the units of the FFN's output."""
        reading = self._read_generic(layer)
        return reading.sizes.median() * reading.inputs.shape[1] ** 0.5

    @cached_property
    def generic_entries(self) -> dict[Tokens, Tensor]:
        sequences = [self.tokens(example) for example in self.bench.generic]
        return compute_entries(self.decoder, sequences, self._settings)

    def _read_generic(self, layer: int) -> Reading:
        """The nodes of each generic example, then the last one of each of its recasts."""
        if layer not in self._generic:
            generic, tokenizer = self.bench.generic, self.bench.tokenizer
            groups = [
                recast_prompts(example, self._settings.generic_recasts) for example in generic
            ]
            recasts = [tuple(encode_prompt(tokenizer, chat)) for own in groups for chat in own]
            self.entries |= self.generic_entries
            with self.original_model():
                reading = self.read([*map(self.tokens, generic), *recasts], layer, {}, sized=True)
            ends = (nodes[-1:] for nodes in reading.nodes[len(generic) :])
            pairs = zip(reading.nodes, groups, strict=False)
            nodes = [torch.cat([own, *islice(ends, len(group))]) for own, group in pairs]
            self._generic[layer] = replace(reading, nodes=nodes)
        return self._generic[layer]
