"""What a residual scheme keeps for the backward pass, counted through autograd's hooks."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from retentia.components.backbone.config import RetentiaConfig
from retentia.components.backbone.interface import Residual
from retentia.components.backbone.tables import RESIDUALS
from retentia.components.naming import Chosen

_MEASURED_TOKENS = 16


class _Opaque(torch.autograd.Function):
    """Stands for a sublayer or the final norm. It keeps its input, and has no internals."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x.clone(memory_format=torch.contiguous_format)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad


def bytes_per_token(scheme: Chosen, width: int, layers: int, device: str) -> float:
    """Of a new model's scheme, in bfloat16."""
    config = RetentiaConfig(hidden_size=width, num_hidden_layers=layers)
    residual = RESIDUALS.build(scheme, Residual, config).to(device)
    embeddings = torch.ones(_MEASURED_TOKENS, width, dtype=torch.bfloat16, device=device)
    return saved_bytes(residual, 2 * layers, embeddings) / _MEASURED_TOKENS


def saved_bytes(residual: Residual, sublayers: int, embeddings: Tensor) -> int:
    """As arXiv 2611.05984 counts: sublayer inputs and outputs, states, reads, gates and the sum.

    Each storage counts once and whole. Weights, and what sublayers keep within, are left out.
    """
    storages: dict[int, Tensor] = {}  # holding them keeps an address from being used again

    def keep(tensor: Tensor) -> Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.detach()
        return tensor.detach()

    def run(x: Tensor) -> int:
        storages.clear()
        opaque: Callable[[Tensor], Tensor] = _Opaque.apply
        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x):
            opaque(residual(x.detach().clone().requires_grad_(), [opaque] * sublayers))
        return sum(tensor.untyped_storage().nbytes() for tensor in storages.values())

    # What does not grow with the tokens is weights, or copies of them.
    return run(embeddings.repeat(2, 1)) - run(embeddings)
