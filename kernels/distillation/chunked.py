"""The student's buckets in PyTorch, one chunk of the vocabulary at a time: CPU, MPS, no Triton.

With a frozen head the forward pass also accumulates softmax @ weight, as flash attention does
with its values. The backward pass then needs no logits, and a step costs two matmuls in all.
A head that trains has its logits computed again, chunk by chunk.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import embedding_bag

from retentia.kernels.distillation.buckets import LogitTransform

_CPU_CHUNK_WIDTH = 1024
# An accelerator pays per launch, and has no cache to fit.
_ACCELERATOR_CHUNK_WIDTH = 4096


def chunked_buckets(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, indices: Tensor, transform: LogitTransform
) -> tuple[Tensor, Tensor]:
    """The logits at `indices` [N, K], and the log-sum-exp of all other logits [N]."""
    head_trains = weight.requires_grad or (bias is not None and bias.requires_grad)
    accumulate = torch.is_grad_enabled() and hidden.requires_grad and not head_trains
    return _ChunkedBuckets.apply(hidden, weight, bias, indices, transform, accumulate)


@dataclass(frozen=True)
class _Chunk:
    columns: slice  # C tokens of the vocabulary
    logits: Tensor  # [N, C], overwritten by the next chunk
    slots: Tensor  # the top-K entries that fall in this chunk, as flat positions in [N, K]
    cells: Tensor  # the same entries, as flat positions in [N, C]


def _chunks(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, indices: Tensor, transform: LogitTransform
) -> Iterator[_Chunk]:
    tokens, vocabulary = len(hidden), len(weight)
    width = min(_CPU_CHUNK_WIDTH if hidden.is_cpu else _ACCELERATOR_CHUNK_WIDTH, vocabulary)
    starts = range(0, vocabulary, width)

    flat = indices.flatten()
    owner, slots = (flat // width).sort()
    widths = (vocabulary - owner * width).clamp(max=width)
    cells = slots // indices.shape[1] * widths + flat[slots] % width
    counts = owner.bincount(minlength=len(starts)).tolist()

    buffer = hidden.new_empty(tokens * width, dtype=_accumulator_dtype(hidden))
    for start, own_slots, own_cells in zip(
        starts, slots.split(counts), cells.split(counts), strict=True
    ):
        columns = slice(start, start + width)
        rows = weight[columns]  # [C, d]
        logits = buffer[: tokens * len(rows)].view(tokens, len(rows))
        if logits.dtype == hidden.dtype:
            torch.mm(hidden, rows.T, out=logits)
        else:
            logits.copy_(hidden @ rows.T)
        if bias is not None:
            logits.add_(bias[columns])
        yield _Chunk(columns, transform.apply_(logits), own_slots, own_cells)


def _accumulator_dtype(hidden: Tensor) -> torch.dtype:
    return torch.promote_types(hidden.dtype, torch.float32)


def _add_product_(total: Tensor, left: Tensor, right: Tensor) -> None:
    """total += left @ right, multiplied in the dtype of `right`."""
    if right.dtype == total.dtype:
        total.addmm_(left, right)
    else:
        total.add_(left.to(right.dtype) @ right)


class _ChunkedBuckets(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        indices: Tensor,
        transform: LogitTransform,
        accumulate: bool,
    ) -> tuple[Tensor, Tensor]:
        dtype = _accumulator_dtype(hidden)
        top = hidden.new_empty(indices.shape, dtype=dtype)
        # A finite start keeps a chunk that holds only top-K entries from giving inf - inf.
        peak = hidden.new_full((len(hidden), 1), torch.finfo(dtype).min, dtype=dtype)
        total = torch.zeros_like(peak)
        rest_gradient = hidden.new_zeros(hidden.shape, dtype=dtype) if accumulate else None

        for chunk in _chunks(hidden, weight, bias, indices, transform):
            logits = chunk.logits
            slope = transform.slope(logits) if accumulate and transform.softcap else None
            top.view(-1).index_copy_(0, chunk.slots, logits.view(-1).index_select(0, chunk.cells))
            logits.view(-1).index_fill_(0, chunk.cells, -torch.inf)

            new_peak = torch.maximum(peak, logits.amax(1, keepdim=True))
            decay = peak.sub_(new_peak).exp_()
            peak = new_peak
            mass = logits.sub_(peak).exp_()
            total = torch.addcmul(mass.sum(1, keepdim=True), total, decay)
            if rest_gradient is not None:
                if slope is not None:
                    mass.mul_(slope)
                _add_product_(rest_gradient.mul_(decay), mass, weight[chunk.columns])

        # The peak itself adds 1, so the clamp only acts where K = V leaves no rest at all.
        total.clamp_(min=1)
        rest = (peak + total.log()).squeeze(1)
        if rest_gradient is not None:  # becomes d rest / d hidden, [N, d]
            rest_gradient.mul_((1.0 if transform.softcap else transform.inner) / total)
        ctx.transform = transform
        ctx.save_for_backward(hidden, weight, bias, indices, top, rest, rest_gradient)
        return top, rest

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_top: Tensor, grad_rest: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, bias, indices, top, rest, rest_gradient = ctx.saved_tensors
        transform: LogitTransform = ctx.transform
        grad_top = (grad_top * transform.slope(top)).contiguous()
        grad_rest = grad_rest[:, None]

        if rest_gradient is not None:
            through_top = embedding_bag(
                indices, weight, per_sample_weights=grad_top.to(weight.dtype), mode="sum"
            )
            return (grad_rest * rest_gradient + through_top).to(hidden.dtype), *[None] * 5

        needs_hidden, needs_weight, needs_bias = ctx.needs_input_grad[:3]
        grad_hidden = top.new_zeros(hidden.shape) if needs_hidden else None
        grad_weight = weight.new_empty(weight.shape) if needs_weight else None
        grad_bias = bias.new_empty(bias.shape) if needs_bias else None
        with torch.autocast(hidden.device.type, enabled=False):
            for chunk in _chunks(hidden, weight, bias, indices, transform):
                factor = grad_rest * transform.slope(chunk.logits)
                grad = chunk.logits.sub_(rest[:, None]).exp_().mul_(factor)  # [N, C]
                grad.view(-1).index_copy_(0, chunk.cells, grad_top.view(-1)[chunk.slots])
                if grad_hidden is not None:
                    _add_product_(grad_hidden, grad, weight[chunk.columns])
                if grad_weight is not None:
                    torch.mm(grad.T.to(hidden.dtype), hidden, out=grad_weight[chunk.columns])
                if grad_bias is not None:
                    grad_bias[chunk.columns] = grad.sum(0)
        # Autograd casts each gradient to its input's dtype.
        return grad_hidden, grad_weight, grad_bias, None, None, None
