"""Runs a frozen model's own layers over a pack: from any layer, to any layer, with writes.

There are three paths. A model takes the first that gives the logits of its own forward pass.

tree   each layer reads the pack as one sequence, under tree attention
rows   the model's own forward pass reads a row for each member, and skips the layers below `start`
whole  the same through all layers, for those that take more from below than the stream
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self, cast

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from retentia.components.models.attachments import routed
from retentia.components.models.context import (
    MISFITS,
    attends_only,
    is_stateful,
    plain_method,
    rope_switch,
    tolerance,
)
from retentia.components.models.ffn import FFN
from retentia.components.models.layout import (
    find_layout,
    keep_attention_cap,
    unsupported_architecture,
)
from retentia.components.models.memory import PACK_TOKENS, fitting, sized
from retentia.components.models.packing import (
    Pack,
    pack_sequences,
    split_blocks,
    using_tree_attention,
)
from retentia.components.models.placement import at_home

# A write: from the FFN and its arguments to its output. If it has `attention_products`, those are
# attached to the layer's attention as well.
Written = Callable[..., Tensor]
_NOT_FINITE = "The model's logits are NaN or infinite before any training."


class PackedDecoder:
    """Freezes `model`, and leaves its weights as they were."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.model = keep_attention_cap(model).requires_grad_(False).eval()
        self.layout = find_layout(model)
        self.depth = len(self.layout.layers)
        self.device = model.device
        self.path: str = vars(model).get("decoder_path", "")
        if not self.path:
            self._choose_path()
        if self.path == "whole":  # it ignores a changed `hidden`, so nothing may count on that
            self.layout = replace(self.layout, ffn_scale=None)

    def packs(self, sequences: Sequence[Sequence[int]], limit: int) -> list[Pack]:
        """As `pack_sequences`, with those apart that LongRoPE rotates differently."""
        return pack_sequences(sequences, limit, rope_switch(self.model))

    def read_packs(
        self,
        sequences: Sequence[Sequence[int]],
        read: Callable[[Pack], None],
        limit: int | None = None,
    ) -> None:
        """Give `read` packs that fit the free memory. If it runs out, all are read again."""

        def read_all() -> None:
            for pack in self.packs(sequences, limit or sized(PACK_TOKENS)):
                read(pack)

        fitting(self.model, read_all)

    @cached_property
    def streams(self) -> int:
        """How many lie side by side in a state. Hyper-connections have several."""
        return next(self.states(self._probe())).shape[-1] // self.layout.head.in_features

    def outweighed(self, stream: Tensor, output: Tensor) -> Tensor:
        """What a write competes with, from the state after its layer and its FFN's own output."""
        if scale := self.layout.ffn_scale:
            return stream / scale
        if self.streams == 1:  # the output is normalised before it is added
            return output
        # SimpleHC's state also holds the streams of its group's entry, which get no write.
        written = getattr(getattr(self.layout.decoder, "residual", None), "streams", self.streams)
        return stream[..., : written * output.shape[-1]]

    def states(
        self,
        pack: Pack,
        *,
        start: int = 0,
        hidden: Tensor | None = None,
        writes: Mapping[int, Written] | None = None,
        rows: Tensor | None = None,
        recompute: bool = False,
    ) -> Iterator[Tensor]:
        """The residual stream [T, d] before layer `start`, then after each layer, on demand.

        Args:
            hidden: the stream before layer `start`; the embeddings if not given.
            rows: the only nodes whose state after the last layer is wanted; others are invalid.
            recompute: keep no activations for the backward pass.
        """
        switch, lengths = rope_switch(self.model), list(map(len, pack.nodes))
        if min(lengths) <= switch < max(lengths):
            raise ValueError(
                f"This model rotates a text of over {switch} tokens by other factors (LongRoPE), "
                f"so it cannot share a pack with a shorter one. Shorten the text, or use an "
                "editor such as structural."
            )
        grid = None if self.path == "tree" else _Grid.of(pack, self.device)

        def run(index: int, forward: Callable[..., Any], *given: Any, **named: Any) -> Any:
            write, wanted = (writes or {}).get(index), rows if index == self.depth - 1 else None
            layer = partial(self._run_layer, index, write, wanted, grid, partial(forward, **named))
            return checkpoint(layer, *given, use_reentrant=False) if recompute else layer(*given)

        if grid is not None:
            yield from self._row_states(pack, grid, start, hidden, run)
            return
        embeddings, arguments = self._layer_inputs(pack)
        stream = embeddings if hidden is None else hidden[None]  # [1, T, d]
        yield stream[0]
        for index in range(start, self.depth):
            stream = run(index, self.layout.layers[index], stream, **arguments[index])
            yield stream[0]

    def logits(self, states: Tensor) -> Tensor:
        """[N, V] in float32, from states after the last layer."""
        layout = self.layout
        logits = layout.head(layout.norm(states)).float()
        if layout.logit_scale != 1:
            logits = logits * layout.logit_scale
        if cap := layout.logit_softcap:
            logits = cap * torch.tanh(logits / cap)
        return logits

    @torch.no_grad()
    def verify(self) -> None:
        """Refuse a model that cannot be trained as it is now."""
        *_, last = self.states(self._probe())
        if not self.logits(last).isfinite().all():
            raise ValueError(_NOT_FINITE)

    def _probe(self) -> Pack:
        tokens = torch.tensor([[5, 6, 7, 8], [5, 6, 9, 10]]) % self.layout.head.out_features
        return pack_sequences(tokens.tolist(), limit=8)[0]

    @torch.no_grad()
    def _choose_path(self) -> None:
        """The model keeps the choice. It is refused if no path gives its own logits."""
        model, pack = self.model, self._probe()
        forward = plain_method(model) if is_stateful(model) else model
        tokens = pack.tokens[pack.nodes[1]][None].to(self.device)
        with routed(model, False):
            own = forward(input_ids=tokens, use_cache=False).logits[0].float()
            if not own.isfinite().all():
                raise ValueError(_NOT_FINITE)
            failure, allowed = None, tolerance(model) * own.norm()
            for self.path in ("tree", "rows", "whole")[0 if attends_only(model) else 1 :]:
                try:
                    *_, below, _ = self.states(pack)
                    *_, last = self.states(pack, start=self.depth - 1, hidden=below)
                    found = self.logits(last[pack.nodes[1]]).to(own.device)
                    if found.shape == own.shape and (found - own).norm() <= allowed:
                        vars(model)["decoder_path"] = self.path
                        return
                except torch.OutOfMemoryError:
                    raise
                except MISFITS as error:
                    failure = error
        reason = "it gives other logits than its layers, its final norm and its head do"
        raise unsupported_architecture(model.config.model_type, reason) from failure

    def _run_layer(
        self,
        index: int,
        write: Written | None,
        rows: Tensor | None,
        grid: "_Grid | None",
        forward: Callable[..., Any],
        *given: Any,
    ) -> Any:
        layout = self.layout
        layer, ffn, path = layout.layers[index], layout.ffns[index], layout.ffn_paths[index]
        products = getattr(write, "attention_products", None)
        hooks = products and products.attached(layout.attention_projections(index))
        attention = nullcontext() if grid else using_tree_attention(layout.config)
        layer.set_submodule(path, _WrittenFFN(ffn, write, rows, grid))
        try:
            with attention, hooks or nullcontext():
                return forward(*given)
        finally:
            layer.set_submodule(path, ffn)

    def _row_states(
        self, pack: Pack, grid: "_Grid", start: int, hidden: Tensor | None, run: Callable[..., Any]
    ) -> list[Tensor]:
        """One forward pass of the model's own. Its rows are padded at their ends, unseen."""
        states, resumed = [], self.path == "rows" and hidden is not None

        def note(stream: Tensor) -> None:
            states.append(grid.gather(stream[0] if stream.ndim == 4 else stream))  # AltUp's first

        def step(index: int, forward: Any, hidden_states: Tensor, *given: Any, **named: Any) -> Any:
            if index < start:
                return hidden_states if resumed else forward(hidden_states, *given, **named)
            if index == start and resumed:
                hidden_states = grid.spread(cast(Tensor, hidden))
            note(hidden_states)
            return run(index, forward, hidden_states, *given, **named)

        layers = self.layout.layers
        steps = [partial(step, index, layer.forward) for index, layer in enumerate(layers)]
        hook = self.layout.norm.register_forward_pre_hook(lambda _, given: note(given[0]))
        with hook, _forward_replaced(layers, steps):
            self.layout.decoder(input_ids=grid.spread(pack.tokens.to(self.device)), use_cache=False)
        return states

    def _layer_inputs(self, pack: Pack) -> tuple[Tensor, list[dict[str, Any]]]:
        """The embeddings, and the keyword arguments of each layer.

        Families differ in how they scale embeddings and rotate positions. So the model's own
        forward pass works that out, with its layers standing by to note what they are given.
        """
        windows, dtype = self.layout.windows, self.model.dtype
        masks = {window: split_blocks(pack, window, self.device, dtype) for window in set(windows)}
        calls: list[tuple[Tensor, dict[str, Any]]] = []

        # GPT-2 passes most of them by position.
        _, _, *names = inspect.signature(type(self.layout.layers[0]).forward).parameters

        def note(hidden_states: Tensor, *positional: Any, **arguments: Any) -> Tensor:
            calls.append((hidden_states, dict(zip(names, positional, strict=False)) | arguments))
            return hidden_states

        notes = [note] * self.depth
        with _forward_replaced(self.layout.layers, notes), using_tree_attention(self.layout.config):
            self.layout.decoder(
                input_ids=pack.tokens[None].to(self.device),
                position_ids=pack.positions[None].to(self.device),
                use_cache=False,
                **({"paths": pack.nodes} if getattr(self.layout.decoder, "recurrent", 0) else {}),
            )
        pairs = zip(calls, windows, strict=True)
        return calls[0][0], [given | {"attention_mask": masks[w]} for (_, given), w in pairs]


@dataclass(frozen=True)
class _Grid:
    """A pack's T nodes as B rows of L tokens."""

    nodes: Tensor  # [B, L]
    places: Tensor  # [T], where each node first lies among the B·L

    @classmethod
    def of(cls, pack: Pack, device: torch.device) -> Self:
        nodes = pad_sequence(list(pack.nodes), batch_first=True)
        every = torch.arange(nodes.numel()).view_as(nodes)
        places = pack.spread([row[: len(own)] for row, own in zip(every, pack.nodes, strict=True)])
        return cls(nodes.to(device), places.to(device))

    def gather(self, x: Tensor) -> Tensor:
        """[T, n] from [B, L, n] or [B·L, n]."""
        return x.flatten(0, -2).index_select(0, self.places.to(x.device))

    def spread(self, x: Tensor) -> Tensor:
        """[B, L, ...] from [T, ...]."""
        return x.index_select(0, self.nodes.flatten().to(x.device)).unflatten(0, self.nodes.shape)


class _WrittenFFN(nn.Module):
    """Stands in for a layer's FFN during one call. On every path, a write sees each node once."""

    def __init__(
        self, ffn: FFN, write: Written | None, rows: Tensor | None, grid: _Grid | None
    ) -> None:
        super().__init__()
        self.compute = ffn if write is None else at_home(ffn, partial(write, ffn))
        self.rows, self.grid = rows, grid

    def forward(self, x: Tensor, *routing: Tensor) -> Tensor:
        if x.ndim == 2 and not routing:  # Llama 4's shared expert
            return self.forward(x[None])[0]
        if self.grid is None:
            return self._at_nodes(x, *routing)
        nodes, *routes = map(self.grid.gather, (x, *routing))
        output = self._at_nodes(nodes[None] if x.ndim == 3 else nodes, *routes)
        return self.grid.spread(output.flatten(0, -2)).view_as(x)

    def _at_nodes(self, x: Tensor, *routing: Tensor) -> Tensor:
        if self.rows is None:
            return self.compute(x, *routing)
        rows = self.rows.to(x.device)
        output = self.compute(*(each.index_select(-2, rows) for each in (x, *routing)))
        return torch.zeros_like(x).index_copy(-2, rows, output)


@contextmanager
def _forward_replaced(modules: tuple[nn.Module, ...], forwards: Sequence[object]) -> Iterator[None]:
    earlier = [vars(module).get("forward") for module in modules]
    try:
        for module, forward in zip(modules, forwards, strict=True):
            vars(module)["forward"] = forward
        yield
    finally:
        for module, own in zip(modules, earlier, strict=True):
            vars(module).pop("forward", None)
            if own is not None:
                vars(module)["forward"] = own
