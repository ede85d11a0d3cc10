"""The Structural branch in PyTorch: what other paths must equal, and a form with fewer passes."""

import torch
from torch import Tensor
from torch.nn.functional import linear

from retentia.kernels.structural.activations import ACTIVATIONS


def reference_branch(
    x: Tensor,
    residual: Tensor,
    gate: Tensor | None,
    up: Tensor,
    down: Tensor,
    *,
    activation: str,
    scale: Tensor | None = None,
) -> Tensor:
    """The result as `structural_branch` defines it, computed and returned in float32 or wider."""
    dtype, act = torch.promote_types(x.dtype, torch.float32), ACTIVATIONS[activation]
    x = x.to(dtype)
    ups = x @ up.to(dtype).T  # [..., k]
    channels = act(ups) if gate is None else act(x @ gate.to(dtype).T) * ups
    branch = channels @ down.to(dtype).T  # [..., d]
    if scale is not None:
        branch = scale.to(dtype)[..., None] * branch
    return residual.to(dtype) + branch


def unfused_branch(
    x: Tensor,
    residual: Tensor,
    gate: Tensor | None,
    up: Tensor,
    down: Tensor,
    scale: Tensor | None,
    activation: str,
) -> Tensor:
    act, dtype = ACTIVATIONS[activation], x.dtype
    if gate is None:
        channels = act(linear(x, up.to(dtype)))  # [..., k]
    elif x.numel() > 2 * up.numel():  # joining copies the weights, to save a pass over x
        gates, ups = linear(x, torch.cat([gate, up]).to(dtype)).chunk(2, dim=-1)
        channels = act(gates) * ups
    else:
        channels = act(linear(x, gate.to(dtype))) * linear(x, up.to(dtype))
    if scale is not None:
        channels = (channels * scale[..., None]).to(dtype)
    return linear(channels, down.to(dtype)).to(residual.dtype).add_(residual)
