"""SimpleHC, identityHC and mHC: checks the inputs and takes the fastest path that works."""

from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor

from retentia.kernels.hyper_connections.reference import (
    Axis,
    GateWeights,
    Sublayer,
    reference_group,
    reference_mixed,
)
from retentia.kernels.hyper_connections.tiling import MOST_STREAMS, MOST_SUBLAYERS, Group
from retentia.kernels.hyper_connections.unfused import unfused_group, unfused_mixed
from retentia.kernels.runtime import verification

Backend = Literal["auto", "pytorch", "triton"]

_DTYPES = (torch.bfloat16, torch.float16, torch.float32)  # that the kernels take, coarsest first


def grouped_connection(
    state: Tensor,
    sublayers: Sequence[Sublayer],
    weights: GateWeights,
    *,
    corrections: bool = True,
    eps: float = 1e-6,
    backend: Backend = "auto",
) -> Tensor:
    """The state after one SimpleHC group of K sublayers. K = 1 is identityHC.

    The kernels take n ≤ 8 and K ≤ 16, in float32, float16 or bfloat16. Gates and statistics are in
    float32, and the projection is in the state's dtype, never in TF32. There are no second
    derivatives. Non-reentrant checkpointing works, and `torch.compile` breaks its graph here.

    Args:
        state: X, [T, n, C]. It is not changed.
        sublayers: Called once each, in order, with [T, C] in the dtype of the state.
        weights: 2Kn logits.
        corrections: Whether a sublayer sees the outputs of earlier ones in its group.
        eps: Added to the mean square of the state.
        backend: "auto" takes Triton on a GPU where it has matched the reference, and PyTorch
            elsewhere. "triton" skips that check and never falls back.
    """
    _check(state, weights, 2 * len(sublayers), 0, backend)
    group = Group(state.shape[1], len(sublayers), state.shape[2])
    if _takes_kernels(state, weights, group, corrections, backend):
        return _fused(state, sublayers, weights, group, corrections, eps)
    return unfused_group(state, sublayers, weights, corrections, eps)


def mixed_connection(
    state: Tensor,
    sublayer: Sublayer,
    weights: GateWeights,
    *,
    rounds: int = 20,
    last_axis: Axis = "columns",
    eps: float = 1e-6,
    backend: Backend = "auto",
) -> Tensor:
    """The state after one sublayer of mHC, from 2n + n² logits and `rounds` of Sinkhorn."""
    _check(state, weights, 2, 1, backend)
    if rounds < 1 or last_axis not in get_args(Axis):
        raise ValueError("Sinkhorn needs at least one round, which ends on 'columns' or 'rows'")
    group = Group(state.shape[1], 1, state.shape[2], rounds, last_axis == "columns")
    if _takes_kernels(state, weights, group, False, backend):
        return _fused(state, [sublayer], weights, group, False, eps)
    return unfused_mixed(state, sublayer, weights, rounds, last_axis, eps)


def _fused(
    state: Tensor,
    sublayers: Sequence[Sublayer],
    weights: GateWeights,
    group: Group,
    corrections: bool,
    eps: float,
) -> Tensor:
    from retentia.kernels.hyper_connections.fused import fused_connection  # imports Triton

    return fused_connection(
        state, sublayers, weights, group, corrections, eps, _output_dtype(state)
    )


def _output_dtype(state: Tensor) -> torch.dtype:
    """What a sublayer is likely to return."""
    device = state.device.type
    autocast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if autocast else state.dtype


class _Variant(NamedTuple):
    group: Group
    corrections: bool
    dtypes: tuple[torch.dtype, ...]  # of the state, the three weights and the outputs
    recording: bool


def _takes_kernels(
    state: Tensor, weights: GateWeights, group: Group, corrections: bool, backend: Backend
) -> bool:
    if backend == "pytorch" or not state.numel():
        return False
    if backend == "auto" and not verification.triton_runs_on(state.device):
        return False
    dtypes = (state.dtype, *(weight.dtype for weight in weights), _output_dtype(state))
    obstacle = _obstacle(group, dtypes)
    if backend == "triton":
        if obstacle:
            raise ValueError(f'the Triton kernels take {obstacle}; use backend="auto"')
        return True
    if obstacle:
        return False
    from retentia.kernels.hyper_connections.fused import eagerly

    variant = _Variant(group, corrections, dtypes, torch.is_grad_enabled())
    return eagerly(_CHECK.passes, state.device, min(dtypes, key=_DTYPES.index), variant)


def _obstacle(group: Group, dtypes: Sequence[torch.dtype]) -> str | None:
    if group.streams > MOST_STREAMS:
        return f"at most {MOST_STREAMS} streams, not {group.streams}"
    if group.sublayers > MOST_SUBLAYERS:
        return f"at most {MOST_SUBLAYERS} sublayers in a group, not {group.sublayers}"
    for dtype in dtypes:
        if dtype not in _DTYPES:
            return f"float32, float16 and bfloat16, not {dtype}"
    return None


def _trial(
    device: torch.device, dtype: torch.dtype, variant: _Variant
) -> tuple[list[Tensor], list[Tensor]]:
    """The new state and its gradients on a few tokens, by Triton and by the reference in fp32."""
    from retentia.kernels.hyper_connections.fused import fused_connection

    group, corrections, (*dtypes, output_dtype), recording = variant
    tokens, flat, eps = 67, group.streams * group.width, 1e-6
    generator = torch.Generator().manual_seed(0)

    def draw(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, device="cpu", dtype=torch.float32).to(device)

    drawn = (
        draw(tokens, group.streams, group.width),
        draw(group.logits, flat) / flat**0.5,
        draw(group.logits) / 2,
        draw(group.logits) / 2,
    )
    inputs = [tensor.to(kind) for tensor, kind in zip(drawn, dtypes, strict=True)]
    grad_exit = draw(tokens, group.streams, group.width).to(dtypes[0])
    gains = draw(group.sublayers, group.width) / (group.streams * group.sublayers)

    def sublayer(gain: Tensor, kind: torch.dtype, read: Tensor) -> Tensor:
        """Linear and weak, so that it does not magnify rounding along the group."""
        return (gain * read).to(kind)

    def outcome(fused: bool) -> list[Tensor]:
        leaves = [(each if fused else each.float()).detach().requires_grad_() for each in inputs]
        state, weights = leaves[0], GateWeights(*leaves[1:])
        sublayers = [partial(sublayer, g, output_dtype if fused else state.dtype) for g in gains]
        if fused:
            new = fused_connection(state, sublayers, weights, group, corrections, eps, output_dtype)
        elif group.mixed:
            last_axis: Axis = "columns" if group.ends_on_columns else "rows"
            new = reference_mixed(state, sublayers[0], weights, group.rounds, last_axis, eps)
        else:
            new = reference_group(state, sublayers, weights, corrections, eps)
        gradients = torch.autograd.grad(new, leaves, grad_exit.to(new)) if recording else ()
        return [new.detach(), *gradients]

    return outcome(fused=True), outcome(fused=False)


_CHECK = verification.KernelCheck("hyper-connections", _trial)


def _check(state: Tensor, weights: GateWeights, gates: int, mixes: int, backend: Backend) -> None:
    if backend not in get_args(Backend):
        raise ValueError(f"backend must be one of {get_args(Backend)}, not {backend!r}")
    if state.ndim != 3 or not gates:
        raise ValueError("the state must be [tokens, streams, width], with at least one sublayer")
    _, n, width = state.shape
    logits = gates * n + mixes * n * n
    shapes = [logits, n * width], [logits], [logits]
    for name, tensor, shape in zip(weights._fields, weights, shapes, strict=True):
        if list(tensor.shape) != shape:
            raise ValueError(f"{name} must be {shape}, not {list(tensor.shape)}")
        if tensor.device != state.device:
            raise ValueError(f"{name} is on {tensor.device} but the state is on {state.device}")
    for name, tensor in zip(("the state", *weights._fields), (state, *weights), strict=True):
        if not tensor.is_floating_point():
            raise ValueError(f"{name} must be floating point, not {tensor.dtype}")
