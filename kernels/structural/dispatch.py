"""The Structural branch: checks its inputs and takes the fastest path that works."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import torch
from torch import Tensor

from retentia.kernels.runtime import verification
from retentia.kernels.structural.activations import ACTIVATIONS
from retentia.kernels.structural.reference import reference_branch, unfused_branch

Backend = Literal["auto", "pytorch", "triton"]

_NAMES = ("x", "residual", "gate", "up", "down", "scale")
_MOST_CHANNELS = 256


def structural_branch(
    x: Tensor,
    residual: Tensor,
    gate: Tensor | None,
    up: Tensor,
    down: Tensor,
    *,
    activation: str,
    scale: Tensor | None = None,
    backend: Backend = "auto",
) -> Tensor:
    """residual + scale · (act(x Gᵀ) ⊙ x Uᵀ) Dᵀ: what k new channels add to an FFN's output.

    The products run in the dtype of `x`, or in autocast's. The weights may have another, such as
    float32 beside bfloat16 activations. Gradients reach every tensor that requires one.

    Several writes are one call: join their `gate` and `up` along dimension 0, and `down` along 1.
    The Triton path has no second derivatives, and compiles again when k passes 16, 32 and 64. It
    spreads only tokens over programs, so for k above 256 "auto" takes PyTorch, which is faster.

    Args:
        x: [..., d], the FFN's input.
        residual: [..., d], the FFN's output. It is not changed.
        gate: G [k, d], or None for an FFN without a gate, whose channels are act(x Uᵀ).
        up: U [k, d].
        down: D [d, k].
        activation: "silu", "gelu", "gelu_tanh" or "relu". `activations.activation_name` finds
            the name of a model's own.
        scale: [...], a factor for each token, such as an expert's routing mass.
        backend: "auto" takes Triton on a GPU where it has matched the reference, and PyTorch
            elsewhere. "triton" skips that check and never falls back.

    Returns:
        [..., d] in the dtype of `residual`.
    """
    _check_settings(activation, backend)
    _check_layout(x, residual, gate, up, down, scale)
    device = x.device.type
    if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        x = x if x.dtype == torch.float64 else x.to(torch.get_autocast_dtype(device))
        with torch.autocast(device, enabled=False):
            return structural_branch(
                x, residual, gate, up, down, activation=activation, scale=scale, backend=backend
            )

    if backend == "auto":
        passes = _kernel_passes(x, up, (x, residual, gate, up, down, scale), activation)
        backend = "triton" if passes else "pytorch"
    if backend == "triton" and x.numel() and up.numel():
        from retentia.kernels.structural.fused import fused_branch  # imports Triton

        return fused_branch(x, residual, gate, up, down, scale, activation)
    return unfused_branch(x, residual, gate, up, down, scale, activation)


class _Variant(NamedTuple):
    width: int
    size_class: int
    activation: str
    dtypes: tuple[torch.dtype | None, ...]  # in the order of _NAMES
    trained: tuple[bool, ...]


def _kernel_passes(
    x: Tensor, up: Tensor, tensors: tuple[Tensor | None, ...], activation: str
) -> bool:
    if len(up) > _MOST_CHANNELS or not verification.triton_runs_on(x.device):
        return False
    from retentia.kernels.structural.fused import size_class

    dtypes = tuple(None if tensor is None else tensor.dtype for tensor in tensors)
    if torch.float64 in dtypes or not x.numel():
        return False
    recording = torch.is_grad_enabled()
    trained = tuple(recording and each is not None and each.requires_grad for each in tensors)
    coarsest = next((each for each in (torch.bfloat16, torch.float16) if each in dtypes), x.dtype)
    variant = _Variant(x.shape[-1], size_class(len(up)), activation, dtypes, trained)
    return _CHECK.passes(x.device, coarsest, variant)


def _trial(
    device: torch.device, dtype: torch.dtype, variant: _Variant
) -> tuple[list[Tensor], list[Tensor]]:
    """The result and its gradients on a small input of odd shape, by Triton and the reference."""
    tokens, width, channels = 301, variant.width, variant.size_class - 5
    generator = torch.Generator().manual_seed(0)

    def draw(*shape: int, summed: int = 1) -> Tensor:
        """Multiples of a power of two. Their sums are exact, so both agree at ReLU's corner."""
        values = torch.randint(-16, 17, shape, generator=generator, device="cpu")
        return values.to(device, torch.float32) / (8 << summed.bit_length() // 2)

    drawn = (
        draw(tokens, width),
        draw(tokens, width) / 8,  # small, so that it hides no error of the branch
        draw(channels, width, summed=width),
        draw(channels, width, summed=width),
        draw(width, channels, summed=channels),
        draw(tokens),
    )
    arguments: dict[str, Any] = {
        name: None if kind is None else tensor.to(kind).requires_grad_(trained)
        for name, tensor, kind, trained in zip(
            _NAMES, drawn, variant.dtypes, variant.trained, strict=True
        )
    }
    leaves = [each for each in arguments.values() if each is not None and each.requires_grad]
    grad_output = draw(tokens, width)

    def outcome(branch: Callable[..., Tensor]) -> list[Tensor]:
        value = branch(**arguments, activation=variant.activation)
        gradients = torch.autograd.grad(value, leaves, grad_output.to(value)) if leaves else ()
        return [value.detach(), *gradients]

    return outcome(partial(structural_branch, backend="triton")), outcome(reference_branch)


_CHECK = verification.KernelCheck("the Structural branch", _trial)


def _check_settings(activation: str, backend: str) -> None:
    if backend not in get_args(Backend):
        raise ValueError(f"backend must be one of {', '.join(get_args(Backend))}, not {backend!r}")
    if activation not in ACTIVATIONS:
        raise ValueError(
            f"activation must be one of {', '.join(ACTIVATIONS)}, not {activation!r}; "
            "activation_name(function) finds the name of a model's own, if it has one"
        )


def _check_layout(
    x: Tensor, residual: Tensor, gate: Tensor | None, up: Tensor, down: Tensor, scale: Tensor | None
) -> None:
    if x.ndim == 0:
        raise ValueError("x must be [..., width], not a scalar")
    width = x.shape[-1]
    if up.ndim != 2 or up.shape[1] != width:
        raise ValueError(f"up must be [channels, {width}], not {list(up.shape)}")
    shapes = x.shape, x.shape, up.shape, up.shape, (width, len(up)), x.shape[:-1]
    tensors = x, residual, gate, up, down, scale
    for name, tensor, shape in zip(_NAMES, tensors, shapes, strict=True):
        if tensor is None:
            continue
        if tensor.shape != shape:
            raise ValueError(f"{name} must be {list(shape)}, not {list(tensor.shape)}")
        if not tensor.is_floating_point():
            raise ValueError(f"{name} must be floating point, not {tensor.dtype}")
        if tensor.device != x.device:
            raise ValueError(f"{name} is on {tensor.device} but x is on {x.device}")
