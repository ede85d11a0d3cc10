"""A small change to a model's FFNs, and its exact merging into plain weights.

A delta is a flat mapping of tensors, as safetensors stores it. Its names are
`LAYER.PROJECTION.PART`, such as `12.gate_proj.channels`:

    channels     new FFN channels: [k, d] for gate_proj and up_proj, [d, k] for down_proj
    left, right  [out, r] and [r, in], whose product is added to the weight
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from retentia.components.models.layout import PROJECTIONS, find_layout

Delta = Mapping[str, Tensor]


@torch.no_grad()
def merge_delta(model: PreTrainedModel, delta: Delta) -> None:
    """Change `model` into a plain model of its own class that computes the edited function.

    A config has one FFN width, so layers that gain fewer channels than others gain zeros.
    Parameters are replaced, never written to.
    """
    ffns = find_layout(model).ffns
    parts = ("channels", "left", "right")
    known = {f"{i}.{name}.{x}" for i in range(len(ffns)) for name in PROJECTIONS for x in parts}
    if unknown := sorted(set(delta) - known):
        raise ValueError(f"The edit does not fit its base model, which has no '{unknown[0]}'.")
    added = max(
        (len(x) for name, x in delta.items() if name.endswith("up_proj.channels")), default=0
    )
    for index, ffn in enumerate(ffns):
        for name in PROJECTIONS:
            linear, key = getattr(ffn, name), f"{index}.{name}"
            if f"{key}.left" in delta or f"{key}.right" in delta:
                _add_product(linear, delta[f"{key}.left"], delta[f"{key}.right"])
            if added:
                axis = 1 if name == "down_proj" else 0
                _append_channels(linear, delta.get(f"{key}.channels"), added, axis)
    _record_width(model)


@contextmanager
def merged(model: PreTrainedModel, delta: Delta) -> Iterator[PreTrainedModel]:
    """Merge `delta` for the length of a block. Afterwards the model is the same, bit for bit."""
    linears = [getattr(ffn, name) for ffn in find_layout(model).ffns for name in PROJECTIONS]
    originals = [(linear.weight, linear.bias) for linear in linears]
    try:
        merge_delta(model, delta)
        yield model
    finally:
        for linear, (weight, bias) in zip(linears, originals, strict=True):
            linear.weight, linear.bias = weight, bias
        _record_width(model)


def _add_product(linear: nn.Linear, left: Tensor, right: Tensor) -> None:
    weight = linear.weight
    left, right = left.to(weight.device).float(), right.to(weight.device).float()
    linear.weight = _like(weight, torch.addmm(weight.float(), left, right))


def _append_channels(linear: nn.Linear, channels: Tensor | None, count: int, axis: int) -> None:
    weight = linear.weight
    block = weight.new_zeros((count, weight.shape[1]) if axis == 0 else (weight.shape[0], count))
    if channels is not None:
        block.narrow(axis, 0, channels.shape[axis]).copy_(channels)
    linear.weight = _like(weight, torch.cat([weight, block], axis))
    if axis == 0 and linear.bias is not None:
        linear.bias = _like(linear.bias, torch.cat([linear.bias, linear.bias.new_zeros(count)]))


def _like(old: Tensor, values: Tensor) -> nn.Parameter:
    return nn.Parameter(values.to(old.dtype), requires_grad=old.requires_grad)


def _record_width(model: PreTrainedModel) -> None:
    for ffn in find_layout(model).ffns:
        for linear in (ffn.gate_proj, ffn.up_proj, ffn.down_proj):
            linear.out_features, linear.in_features = linear.weight.shape
        model.config.intermediate_size = ffn.up_proj.out_features
        if hasattr(ffn, "intermediate_size"):
            ffn.intermediate_size = ffn.up_proj.out_features
