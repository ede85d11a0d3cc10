"""The grouped schedule in PyTorch, with backward passes that touch the wide state little.

Entry hands the state on, and each correction the earlier outputs. So a gradient comes back through
them as one tensor, which each adds to in place, where autograd would allocate a sum.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from retentia.kernels.hyper_connections.reference import Axis, GateWeights, Sublayer, gate_dtype


def unfused_group(
    state: Tensor,
    sublayers: Sequence[Sublayer],
    weights: GateWeights,
    corrections: bool,
    eps: float,
) -> Tensor:
    count = len(sublayers)
    state, reads, logits, *bases = _Entry.apply(state.contiguous(), *weights, count, eps)
    writes = 2 * logits.sigmoid().view_as(reads)  # W, [T, K, n]
    if corrections and count > 1:
        overlaps = (reads[:, :, None] * writes[:, None]).sum(-1)  # D = R Wᵀ, [T, K, K]
    outputs: list[Tensor] = []
    for offset, (sublayer, read) in enumerate(zip(sublayers, bases, strict=True)):
        if corrections and offset:
            read, *outputs = _Correction.apply(read, overlaps[:, offset, :offset], *outputs)
        outputs.append(sublayer(read).to(state.dtype))
    return _Exit.apply(state, writes, None, *outputs)


def unfused_mixed(
    state: Tensor,
    sublayer: Sublayer,
    weights: GateWeights,
    rounds: int,
    last_axis: Axis,
    eps: float,
) -> Tensor:
    n = state.shape[1]
    state, _, logits, read = _Entry.apply(state.contiguous(), *weights, 1, eps)
    mix = _Sinkhorn.apply(logits[:, n:].unflatten(1, (n, n)), rounds, last_axis)
    output = sublayer(read).to(state.dtype)
    return _Exit.apply(state, 2 * logits[:, None, :n].sigmoid(), mix, output)


class _Entry(torch.autograd.Function):
    """From X: X again, the read gates R [T, K, n], the other logits, and the K base reads."""

    @staticmethod
    def forward(
        ctx: Any, state: Tensor, phi: Tensor, scale: Tensor, bias: Tensor, count: int, eps: float
    ) -> tuple[Tensor, ...]:
        x, precise, n = state.flatten(1), gate_dtype(state), state.shape[1]
        with torch.autocast(state.device.type, enabled=False):
            lengths = torch.linalg.vector_norm(x, dim=1, keepdim=True).to(precise)
            inverse_rms = (lengths.square() / x.shape[1] + eps).rsqrt()  # r, [T, 1]
            normalised = inverse_rms * _product(x, phi.to(x.dtype).T)  # r p, [T, P]
            logits = bias.to(precise).addcmul(normalised, scale.to(precise))
            reads = logits[:, : count * n].sigmoid().view(-1, count, n)
            first, *others = _product(reads.to(x.dtype), state).unbind(1)  # V = R X
        ctx.save_for_backward(state, phi, scale, inverse_rms, normalised, reads)
        # As a view, the first read would keep all K alive until the backward pass.
        return state, reads, logits[:, count * n :], first.contiguous(), *others

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, grad_state: Tensor, grad_reads: Tensor, grad_others: Tensor, *grad_bases: Tensor
    ) -> tuple[Tensor | None, ...]:
        state, phi, scale, inverse_rms, normalised, reads = ctx.saved_tensors
        x, grad_base = state.flatten(1), _stack(grad_bases)  # G, [T, K, C]
        with torch.autocast(state.device.type, enabled=False):
            grad_reads = (grad_reads + _product(grad_base, state.mT)) * reads * (1 - reads)
            grad_logits = torch.cat([grad_reads.flatten(1), grad_others], dim=1)  # dz
            scaled = grad_logits * scale
            grad_projected = (inverse_rms * scaled).to(x.dtype)  # dp
            shrink = (scaled * normalised).sum(1, keepdim=True) * inverse_rms**2 / x.shape[1]
            total = _add_product(grad_state, reads.mT.to(x.dtype), grad_base)  # E + RᵀG
            if _emulated(x):
                total.flatten(1).add_(_product(grad_projected, phi))
            else:
                total.flatten(1).addmm_(grad_projected, phi.to(x.dtype))
            total.flatten(1).addcmul_(x, shrink.to(x.dtype), value=-1)
            grad_phi = _product(grad_projected.T, x)
        return total, grad_phi, (grad_logits * normalised).sum(0), grad_logits.sum(0), None, None


class _Correction(torch.autograd.Function):
    """u = V[j] + Σ D[j, k] oₖ, and the outputs oₖ again."""

    @staticmethod
    def forward(ctx: Any, base: Tensor, overlaps: Tensor, *outputs: Tensor) -> tuple[Tensor, ...]:
        factors = overlaps.to(base.dtype).split(1, dim=1)
        read = base.addcmul(factors[0], outputs[0])
        for factor, output in zip(factors[1:], outputs[1:], strict=True):
            read.addcmul_(factor, output)
        ctx.save_for_backward(overlaps, *outputs)
        return read, *outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_read: Tensor, *grad_outputs: Tensor) -> tuple[Tensor, ...]:
        overlaps, *outputs = ctx.saved_tensors
        factors = overlaps.to(grad_read.dtype).split(1, dim=1)
        for factor, grad_output in zip(factors, grad_outputs, strict=True):
            grad_output.addcmul_(factor, grad_read)  # Exit made it, and nothing else holds it
        grad_overlaps = torch.stack([_inner(grad_read, output) for output in outputs], dim=1)
        return grad_read, grad_overlaps, *grad_outputs


class _Exit(torch.autograd.Function):
    """Y = M X + WᵀO, where M may be None for the identity."""

    @staticmethod
    def forward(
        ctx: Any, state: Tensor, writes: Tensor, mix: Tensor | None, *outputs: Tensor
    ) -> Tensor:
        ctx.save_for_backward(None if mix is None else state, writes, mix, *outputs)
        with torch.autocast(state.device.type, enabled=False):
            gates = writes.mT.to(state.dtype)  # [T, n, K]
            if mix is not None:
                return _product(mix.to(state.dtype), state).addcmul_(gates, _stack(outputs))
            return _add_product(state, gates, _stack(outputs))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        state, writes, mix, *outputs = ctx.saved_tensors
        grad, grad_mix = grad.contiguous(), None
        with torch.autocast(grad.device.type, enabled=False):
            grad_outputs = _product(writes.to(grad.dtype), grad).unbind(1)  # W E
            grad_writes = _product(_stack(outputs), grad.mT)  # O Eᵀ
            if mix is not None:
                grad_mix = _product(grad, state.mT)
                grad = _product(mix.mT.to(grad.dtype), grad)
        return grad, grad_writes, grad_mix, *grad_outputs


class _Sinkhorn(torch.autograd.Function):
    """It keeps only the logits, and makes its rounds again in the backward pass."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, rounds: int, last_axis: Axis) -> Tensor:
        ctx.dims = ((1, 0) if last_axis == "columns" else (0, 1)) * rounds
        ctx.save_for_backward(logits := logits.permute(1, 2, 0).contiguous())  # tokens last
        for dim in ctx.dims:
            logits = logits.log_softmax(dim)
        return logits.exp().permute(2, 0, 1).contiguous()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (logits,), steps = ctx.saved_tensors, []
        for dim in ctx.dims:
            steps.append((dim, (logits := logits.log_softmax(dim)).exp()))
        grad = steps[-1][1] * grad.permute(1, 2, 0)
        for dim, shares in reversed(steps):
            grad.addcmul_(shares, grad.sum(dim, keepdim=True), value=-1)
        return grad.permute(2, 0, 1), None, None


def _stack(rows: Sequence[Tensor]) -> Tensor:
    return rows[0][:, None] if len(rows) == 1 else torch.stack(list(rows), dim=1)


def _inner(first: Tensor, second: Tensor) -> Tensor:
    """[T]: each row's inner product."""
    if first.dtype == torch.float16:  # its products could overflow
        first = first.float()
    return (first * second).sum(1).to(gate_dtype(first))


def _add_product(onto: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """onto + left @ right, for each token. An outer product is faster element by element."""
    if left.shape[2] == 1:
        return onto.addcmul(left, right)
    return _product(left, right).add_(onto) if _emulated(onto) else torch.baddbmm(onto, left, right)


def _product(left: Tensor, right: Tensor) -> Tensor:
    return (left.float() @ right.float()).to(left.dtype) if _emulated(left) else left @ right


def _emulated(x: Tensor) -> bool:
    """Without instructions for bfloat16, a product in it is up to a hundred times as slow."""
    if x.dtype != torch.bfloat16 or not x.is_cpu:
        return False
    features = torch.cpu.get_capabilities()
    return not (features.get("avx512_bf16") or features.get("amx_bf16"))
