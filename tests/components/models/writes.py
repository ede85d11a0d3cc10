"""Random deltas for any layout."""

import torch

from retentia.components.models.ffn import read_matrices
from retentia.components.models.layout import find_layout


def channels(model, layer, count=3):
    """New FFN channels. In a mixture, each expert gets its own."""
    delta = {}
    for name, (weight, _) in read_matrices(find_layout(model).ffns[layer]).items():
        shape = list(weight.shape)
        shape[-1 if name == "down_proj" else -2] = count
        delta[f"{layer}.{name}.channels"] = torch.randn(shape) / 2
    return delta


def products(model, layer, rank=2):
    """A low-rank change to each linear module of the layer."""
    delta = {}
    for name, projection in find_layout(model).projections(layer).items():
        outputs, inputs = projection.weight.shape
        delta[f"{layer}.{name}.left"] = torch.randn(outputs, rank) / 4
        delta[f"{layer}.{name}.right"] = torch.randn(rank, inputs) / 4
    return delta
