"""The grouped schedule in Triton: three autograd functions around its kernels.

Each hands on, unchanged, the tensors whose gradients its backward pass needs. So every gradient
comes back along one path, and autograd adds none together. The functions are right only as this
chain: each leaves to an earlier one the terms that are cheaper there.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton
from torch import Tensor
from torch.autograd.function import once_differentiable

from retentia.kernels.hyper_connections.gates import (
    launch_gate_gradient,
    launch_gates,
    launch_projection,
    launch_projection_gradient,
)
from retentia.kernels.hyper_connections.reference import GateWeights, Sublayer
from retentia.kernels.hyper_connections.streams import (
    launch_correction,
    launch_correction_gradient,
    launch_read_gradient,
    launch_reads,
    launch_state_gradient,
    launch_write,
    launch_write_gradient,
)
from retentia.kernels.hyper_connections.tiling import Group


@torch.compiler.disable
def eagerly(function: Callable[..., Any], *arguments: Any) -> Any:
    """Keeps `torch.compile` out of the launchers, while it still compiles the sublayers."""
    return function(*arguments)


def fused_connection(
    state: Tensor,
    sublayers: Sequence[Sublayer],
    weights: GateWeights,
    group: Group,
    corrections: bool,
    eps: float,
    output_dtype: torch.dtype,
) -> Tensor:
    """SimpleHC or mHC, as `group` says, for a state that is not empty.

    An output in `output_dtype`, which is autocast's, is read and kept as it is. Any other is cast
    to the dtype of the state.
    """
    if not (state.is_cuda or state.is_meta or triton.knobs.runtime.interpret):
        raise ValueError(f"the Triton kernels need a GPU, but the state is on {state.device}")
    contiguous = (tensor.contiguous() for tensor in (state, *weights))
    state, gates, *reads = eagerly(_Entry.apply, group, eps, *contiguous)
    outputs: list[Tensor] = []
    for sublayer in sublayers:
        if corrections and outputs:
            earlier = tuple(outputs[:-1])
            gates, outputs[-1], *reads = eagerly(
                _Correction.apply, group, earlier, gates, outputs[-1], *reads
            )
        output = sublayer(reads.pop(0))
        outputs.append(_checked(output, state, output_dtype))
    return eagerly(_Exit.apply, group, state, gates, *outputs)


def _checked(output: Tensor, state: Tensor, output_dtype: torch.dtype) -> Tensor:
    shape = [len(state), state.shape[2]]
    if list(output.shape) != shape or output.device != state.device:
        raise ValueError(
            f"a sublayer must return {shape} on {state.device}, "
            f"not {list(output.shape)} on {output.device}"
        )
    return (output if output.dtype == output_dtype else output.to(state.dtype)).contiguous()


class _Entry(torch.autograd.Function):
    """From X: X again, the gates, and the K base reads.

    What comes back for X is E itself. MᵀE and dM = E Xᵀ are made here, where X is read anyway.
    """

    @staticmethod
    def forward(
        ctx: Any, group: Group, eps: float, state: Tensor, phi: Tensor, scale: Tensor, bias: Tensor
    ) -> tuple[Tensor, ...]:
        with torch.cuda.device(state.get_device()):  # Triton launches on the current device
            projected, squares = launch_projection(state, phi.to(state.dtype), group)
            gates, *statistics = launch_gates(projected, squares, scale, bias, group, eps)
            bases = launch_reads(state, gates, group)
        ctx.group = group
        ctx.save_for_backward(state, phi, scale, bias, gates, *statistics)
        return state, gates, *bases

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, grad_exit: Tensor, grad_gates: Tensor, *grad_reads: Tensor
    ) -> tuple[Tensor | None, ...]:
        state, phi, scale, bias, gates, normalised, inverse_rms = ctx.saved_tensors
        _, _, of_state, of_phi, *_ = ctx.needs_input_grad
        group, grad_exit, grad_reads = ctx.group, grad_exit.contiguous(), _contiguous(grad_reads)
        grad_state = grad_phi = None
        with torch.cuda.device(state.get_device()):
            products = launch_read_gradient(state, grad_reads, grad_exit, group)
            grad_projected, shrink, grad_scale, grad_bias = launch_gate_gradient(
                grad_gates, products, gates, normalised, inverse_rms, scale, bias, group,
                state.dtype,
            )  # fmt: skip
            if of_state:
                grad_state = launch_state_gradient(
                    state, grad_reads, grad_exit, gates, phi.to(state.dtype), grad_projected,
                    shrink, group,
                )  # fmt: skip
            if of_phi:
                grad_phi = launch_projection_gradient(state, grad_projected, group)
        # Autograd casts each gradient to its input's dtype.
        return None, None, grad_state, grad_phi, grad_scale, grad_bias


class _Correction(torch.autograd.Function):
    """Between sublayers k and k + 1: the gates and oₖ again, u for k + 1, and the later bases.

    Forward it takes a row of D, and backward a column: the later bases bring back every G[j] that
    oₖ reached, so its gradient is finished in one pass. The `earlier` outputs, which autograd does
    not see here, get theirs in the same way from their own correction.
    """

    @staticmethod
    def forward(
        ctx: Any,
        group: Group,
        earlier: tuple[Tensor, ...],
        gates: Tensor,
        output: Tensor,
        base: Tensor,
        *later: Tensor,
    ) -> tuple[Tensor, ...]:
        with torch.cuda.device(base.get_device()):
            read = launch_correction(base, (*earlier, output), gates, group)
        ctx.group = group
        ctx.save_for_backward(gates, output)
        return gates, output, read, *later

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, grad_gates: Tensor, grad_written: Tensor, *grad_reads: Tensor
    ) -> tuple[Tensor | None, ...]:
        (gates, output), grad_reads = ctx.saved_tensors, _contiguous(grad_reads)
        with torch.cuda.device(output.get_device()):
            grad_output, grad_gates = launch_correction_gradient(
                output, grad_written, grad_reads, gates, grad_gates, ctx.group
            )
        return None, None, grad_gates, grad_output, *grad_reads


class _Exit(torch.autograd.Function):
    """Y = M X + WᵀO."""

    @staticmethod
    def forward(ctx: Any, group: Group, state: Tensor, gates: Tensor, *outputs: Tensor) -> Tensor:
        ctx.group = group
        ctx.save_for_backward(gates, *outputs)
        with torch.cuda.device(state.get_device()):
            return launch_write(state, outputs, gates, group)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (gates, *outputs), grad = ctx.saved_tensors, grad.contiguous()
        with torch.cuda.device(grad.get_device()):
            grad_outputs, grad_gates = launch_write_gradient(grad, tuple(outputs), gates, ctx.group)
        return None, grad, grad_gates, *grad_outputs


def _contiguous(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(tensor.contiguous() for tensor in tensors)
