"""Runs a frozen model's own layers over a pack: from any layer, to any layer, with writes."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from retentia.components.models.context import is_stateful, plain_method
from retentia.components.models.ffn import FFN
from retentia.components.models.layout import (
    find_layout,
    keep_attention_cap,
    unsupported_architecture,
)
from retentia.components.models.packing import (
    Pack,
    pack_sequences,
    split_blocks,
    using_tree_attention,
)

# A write: from the FFN and its arguments to its output. If it has `attention_products`, those are
# attached to the layer's attention as well.
Written = Callable[..., Tensor]


class PackedDecoder:
    """Freezes `model`, and leaves its weights as they were."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.model = keep_attention_cap(model).requires_grad_(False).eval()
        self.layout = find_layout(model)
        self.depth = len(self.layout.layers)
        self.device = model.device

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
        embeddings, arguments = self._layer_inputs(pack)
        stream = embeddings if hidden is None else hidden[None]  # [1, T, d]
        yield stream[0]
        for index in range(start, self.depth):
            write = (writes or {}).get(index)
            wanted = rows if index == self.depth - 1 else None
            run = partial(self._run_layer, index, arguments[index], write, wanted)
            stream = checkpoint(run, stream, use_reentrant=False) if recompute else run(stream)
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
        """Refuse a model that looks supported, but whose own forward pass gives other logits."""
        sequences = [[5, 6, 7, 8], [5, 6, 9, 10]]
        (pack,) = pack_sequences(sequences, limit=8)
        family = self.model.config.model_type
        try:
            *_, last = self.states(pack)
        except (TypeError, AttributeError) as error:
            raise unsupported_architecture(
                family, "its layers are not called as Llama's or GPT-2's are"
            ) from error
        packed = self.logits(last[pack.nodes[1]])
        tokens = torch.tensor(sequences[1:], device=self.device)
        forward = plain_method(self.model) if is_stateful(self.model) else self.model
        plain = forward(input_ids=tokens, use_cache=False).logits[0].float()
        if not plain.isfinite().all():
            raise ValueError("The model's logits are NaN or infinite before any training.")
        tolerance = 1e-3 if last.dtype == torch.float32 else 0.15
        if not (packed - plain).norm() <= tolerance * plain.norm():
            reason = "it gives other logits when examples are packed into one sequence"
            raise unsupported_architecture(family, reason)

    def _run_layer(
        self,
        index: int,
        arguments: dict[str, Any],
        write: Written | None,
        rows: Tensor | None,
        stream: Tensor,
    ) -> Tensor:
        layout = self.layout
        layer, ffn, path = layout.layers[index], layout.ffns[index], layout.ffn_paths[index]
        products = getattr(write, "attention_products", None)
        hooks = products and products.attached(layout.attention_projections(index))
        layer.set_submodule(path, _WrittenFFN(ffn, write, rows))
        try:
            with using_tree_attention(layout.config), hooks or nullcontext():
                return layer(stream, **arguments)
        finally:
            layer.set_submodule(path, ffn)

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

        with _forward_replaced(self.layout.layers, note), using_tree_attention(self.layout.config):
            self.layout.decoder(
                input_ids=pack.tokens[None].to(self.device),
                position_ids=pack.positions[None].to(self.device),
                use_cache=False,
                **({"paths": pack.nodes} if getattr(self.layout.decoder, "recurrent", 0) else {}),
            )
        pairs = zip(calls, windows, strict=True)
        return calls[0][0], [given | {"attention_mask": masks[w]} for (_, given), w in pairs]


class _WrittenFFN(nn.Module):
    """Stands in for a layer's FFN during one call."""

    def __init__(self, ffn: FFN, write: Written | None, rows: Tensor | None) -> None:
        super().__init__()
        self.compute = ffn if write is None else partial(write, ffn)
        self.rows = rows

    def forward(self, x: Tensor, *routing: Tensor) -> Tensor:
        if self.rows is None:
            return self.compute(x, *routing)
        output = self.compute(*(each.index_select(-2, self.rows) for each in (x, *routing)))
        return torch.zeros_like(x).index_copy(-2, self.rows, output)


@contextmanager
def _forward_replaced(modules: tuple[nn.Module, ...], forward: object) -> Iterator[None]:
    earlier = [vars(module).get("forward") for module in modules]
    try:
        for module in modules:
            vars(module)["forward"] = forward
        yield
    finally:
        for module, own in zip(modules, earlier, strict=True):
            vars(module).pop("forward", None)
            if own is not None:
                vars(module)["forward"] = own
