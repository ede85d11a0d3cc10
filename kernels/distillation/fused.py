"""The student's buckets in Triton: kernels, launchers and the autograd function.

Forward, a program takes a block of tokens and one split of the vocabulary, and its logits never
leave registers. Backward, the logits are computed again and their gradient is written for one
slab of the vocabulary at a time, which two library matmuls turn into the gradients of `hidden`
and `weight`. Nothing is added atomically, so results repeat bit for bit.
"""

# Triton reads annotations as types of its own, so kernel arguments have none.
# mypy: allow-untyped-defs, allow-incomplete-defs

from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from retentia.kernels.distillation.buckets import LogitTransform

_PROGRAMS_PER_PROCESSOR = 4
# With this many splits, programs that run together share few enough tokens to keep them in L2.
_FEWEST_SPLITS = 16
_SLAB_ELEMENTS = 2**25
# Each slab costs a pass over the gradient of `hidden`, so many tokens do not narrow it further.
_NARROWEST_SLAB = 4096
_SCATTER_BLOCK = 1024


@triton.jit
def _tanh(x):
    # Written out because the interpreter has no libdevice. Near 0, 1 - decay would cancel.
    decay = tl.exp(-2 * tl.abs(x))
    far = tl.where(x < 0, decay - 1, 1 - decay) / (1 + decay)
    square = x * x
    return tl.where(square < 0.01, x * (1 + square * (square * (2 / 15) - 1 / 3)), far)


@triton.jit
def _logits_tile(
    hidden,
    weight,
    bias,
    rows,
    columns,
    weight_row_stride,
    weight_column_stride,
    inner,
    outer,
    WIDTH: tl.constexpr,
    CAPPED: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
):
    """The logits at `rows` x `columns` (int64, all in range), in float32."""
    features = tl.arange(0, BLOCK_WIDTH).to(tl.int64)
    left = hidden + rows[:, None] * WIDTH + features[None, :]
    right = weight + columns[None, :] * weight_row_stride + features[:, None] * weight_column_stride
    logits = tl.zeros((rows.shape[0], columns.shape[0]), tl.float32)
    for start in range(0, WIDTH, BLOCK_WIDTH):
        if WIDTH % BLOCK_WIDTH == 0:
            left_tile, right_tile = tl.load(left), tl.load(right)
        else:
            left_tile = tl.load(left, features[None, :] < WIDTH - start, other=0.0)
            right_tile = tl.load(right, features[:, None] < WIDTH - start, other=0.0)
        logits = tl.dot(left_tile, right_tile, logits, input_precision="ieee")
        left += BLOCK_WIDTH
        right += BLOCK_WIDTH * tl.cast(weight_column_stride, tl.int64)
    if bias is not None:
        logits += tl.load(bias + columns).to(tl.float32)[None, :]
    logits *= inner
    if CAPPED:
        logits = outer * _tanh(logits)
    return logits


@triton.jit(do_not_specialize=["tokens", "vocabulary", "top_k", "split_width"])
def buckets_kernel(
    hidden,  # [N, d]
    weight,  # [V, d]
    bias,  # [V] or None
    indices,  # [N, K], ascending in each row
    first_slots,  # [N, splits]: how many of a row's indices lie before each split
    top,  # [N, K], written
    rests,  # [N, splits], written: the log-sum-exp of each split without its top-K entries
    tokens,
    vocabulary,
    top_k,
    split_width,
    weight_row_stride,
    weight_column_stride,
    inner,
    outer,
    WIDTH: tl.constexpr,
    CAPPED: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr,
    BLOCK_VOCABULARY: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
):
    split, splits = tl.program_id(0), tl.num_programs(0)
    rows = tl.program_id(1).to(tl.int64) * BLOCK_TOKENS + tl.arange(0, BLOCK_TOKENS)
    live = rows < tokens
    rows = tl.minimum(rows, tokens - 1)  # rows past the end repeat the last, and store nothing

    # Each row walks through its indices: `slot` is its place there, `upcoming` the index at it.
    slot = tl.load(first_slots + rows * splits + split)
    upcoming = tl.load(indices + rows * top_k + slot, live & (slot < top_k), other=vocabulary)
    peak = tl.full((BLOCK_TOKENS,), -3e38, tl.float32)  # finite, to avoid inf - inf
    total = tl.zeros((BLOCK_TOKENS,), tl.float32)

    end = tl.minimum((split + 1) * split_width, vocabulary)
    for start in range(split * split_width, end, BLOCK_VOCABULARY):
        columns = start + tl.arange(0, BLOCK_VOCABULARY)
        logits = _logits_tile(
            hidden, weight, bias, rows, tl.minimum(columns, end - 1).to(tl.int64),
            weight_row_stride, weight_column_stride, inner, outer, WIDTH, CAPPED, BLOCK_WIDTH,
        )  # fmt: skip
        logits = tl.where(columns[None, :] < end, logits, float("-inf"))

        # Move the top-K entries out of the tile, one per row at a time.
        stop = tl.minimum(start + BLOCK_VOCABULARY, end)
        while tl.min(upcoming, 0) < stop:
            inside = upcoming < stop
            hit = columns[None, :] == upcoming[:, None]
            tl.store(top + rows * top_k + slot, tl.sum(tl.where(hit, logits, 0.0), 1), inside)
            logits = tl.where(hit, float("-inf"), logits)
            slot += inside.to(tl.int32)
            upcoming = tl.load(
                indices + rows * top_k + slot, live & (slot < top_k), other=vocabulary
            )

        new_peak = tl.maximum(peak, tl.max(logits, 1))
        total = total * tl.exp(peak - new_peak) + tl.sum(tl.exp(logits - new_peak[:, None]), 1)
        peak = new_peak

    # Not tl.maximum(total, 1), which would swallow a NaN.
    rest = peak + tl.log(tl.where(total == 0, 1.0, total))
    tl.store(rests + rows * splits + split, rest, live)


@triton.jit(do_not_specialize=["tokens", "start", "end"])
def rest_gradient_kernel(
    hidden,  # [N, d]
    weight,  # [V, d]
    bias,  # [V] or None
    rest,  # [N]
    grad_rest,  # [N]
    slab,  # [N, slab_width], written: the gradient of projections start to end, through `rest`
    tokens,
    start,
    end,
    slab_width,  # a multiple of BLOCK_VOCABULARY
    weight_row_stride,
    weight_column_stride,
    inner,
    outer,
    WIDTH: tl.constexpr,
    CAPPED: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr,
    BLOCK_VOCABULARY: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
):
    offsets = tl.program_id(0) * BLOCK_VOCABULARY + tl.arange(0, BLOCK_VOCABULARY)
    rows = tl.program_id(1).to(tl.int64) * BLOCK_TOKENS + tl.arange(0, BLOCK_TOKENS)
    live = rows < tokens
    rows = tl.minimum(rows, tokens - 1)
    logits = _logits_tile(
        hidden, weight, bias, rows, tl.minimum(start + offsets, end - 1).to(tl.int64),
        weight_row_stride, weight_column_stride, inner, outer, WIDTH, CAPPED, BLOCK_WIDTH,
    )  # fmt: skip

    # Only top-K entries can exceed `rest`, and `top_gradient_kernel` overwrites those.
    share = tl.exp(tl.minimum(logits - tl.load(rest + rows)[:, None], 0.0))
    grad = share * (tl.load(grad_rest + rows) * inner)[:, None]
    if CAPPED:
        grad *= outer - logits * logits * (1 / outer)
    cells = slab + rows[:, None] * slab_width + offsets[None, :]
    tl.store(cells, grad.to(slab.dtype.element_ty), live[:, None])


@triton.jit(do_not_specialize=["entries", "top_k", "start", "end"])
def top_gradient_kernel(
    indices,  # [N, K]
    grad_top,  # [N, K], by the projections
    slab,  # [N, slab_width], overwritten at the indices from start to end
    entries,  # N * K
    top_k,
    start,
    end,
    slab_width,
    BLOCK: tl.constexpr,
):
    slots = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    columns = tl.load(indices + slots, slots < entries, other=-1)
    inside = (start <= columns) & (columns < end)
    grad = tl.load(grad_top + slots, inside).to(slab.dtype.element_ty)
    tl.store(slab + slots // top_k * slab_width + (columns - start), grad, inside)


@dataclass(frozen=True)
class Tiling:
    """Block sizes and compiler options of the two kernels that compute logits."""

    tokens: int
    vocabulary: int
    width: int
    warps: int
    stages: int

    @staticmethod
    def choose(dtype: torch.dtype, *, amd: bool) -> "Tiling":
        if dtype == torch.float32:  # no tensor cores, so operands pass through registers
            return Tiling(tokens=64, vocabulary=64, width=16, warps=4, stages=2)
        stages = 2 if amd else 3  # gfx942 has 64 KiB of shared memory
        return Tiling(tokens=128, vocabulary=128, width=64, warps=8, stages=stages)


def split_width(tokens: int, vocabulary: int, tiling: Tiling, processors: int) -> int:
    """The columns that one forward program covers: few enough to fill the device at any N."""
    token_blocks = triton.cdiv(tokens, tiling.tokens)
    splits = max(_FEWEST_SPLITS, _PROGRAMS_PER_PROCESSOR * processors // token_blocks)
    return triton.cdiv(vocabulary, splits * tiling.vocabulary) * tiling.vocabulary


def _shared_arguments(weight: Tensor, transform: LogitTransform, tiling: Tiling) -> dict[str, Any]:
    return {
        "weight_row_stride": weight.stride(0),
        "weight_column_stride": weight.stride(1),
        "inner": transform.inner,
        "outer": transform.outer,
        "WIDTH": weight.shape[1],
        "CAPPED": transform.softcap is not None,
        "BLOCK_TOKENS": tiling.tokens,
        "BLOCK_VOCABULARY": tiling.vocabulary,
        "BLOCK_WIDTH": tiling.width,
        "num_warps": tiling.warps,
        "num_stages": tiling.stages,
        "enable_fp_fusion": True,
    }


def _launch_forward(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, indices: Tensor, transform: LogitTransform
) -> tuple[Tensor, Tensor]:
    (tokens, top_k), vocabulary, device = indices.shape, len(weight), hidden.device
    tiling = Tiling.choose(hidden.dtype, amd=torch.version.hip is not None)
    processors = (
        torch.cuda.get_device_properties(device).multi_processor_count if hidden.is_cuda else 1
    )
    width = split_width(tokens, vocabulary, tiling, processors)
    starts = torch.arange(0, vocabulary, width, dtype=torch.int32, device=device)
    first_slots = torch.searchsorted(indices, starts.repeat(tokens, 1), out_int32=True)
    top = hidden.new_empty((tokens, top_k), dtype=torch.float32)
    rests = hidden.new_empty((tokens, len(starts)), dtype=torch.float32)
    buckets_kernel[len(starts), triton.cdiv(tokens, tiling.tokens)](
        hidden, weight, bias, indices, first_slots, top, rests, tokens, vocabulary, top_k, width,
        **_shared_arguments(weight, transform, tiling),
    )  # fmt: skip
    return top, rests.logsumexp(1)


def _launch_backward(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    indices: Tensor,
    transform: LogitTransform,
    rest: Tensor,
    grad_top: Tensor,
    grad_rest: Tensor,
    needs: tuple[bool, bool, bool],
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    (tokens, top_k), vocabulary = indices.shape, len(weight)
    tiling = Tiling.choose(hidden.dtype, amd=torch.version.hip is not None)
    width = min(triton.cdiv(vocabulary, 4), max(_NARROWEST_SLAB, _SLAB_ELEMENTS // tokens))
    width = triton.cdiv(width, tiling.vocabulary) * tiling.vocabulary
    slab = hidden.new_empty((tokens, width))
    grad_hidden = rest.new_zeros(hidden.shape) if needs[0] else None  # summed in float32
    grad_weight = weight.new_empty(weight.shape) if needs[1] else None
    grad_bias = rest.new_empty(vocabulary) if needs[2] else None

    for start in range(0, vocabulary, width):
        end = min(start + width, vocabulary)
        grid = triton.cdiv(end - start, tiling.vocabulary), triton.cdiv(tokens, tiling.tokens)
        rest_gradient_kernel[grid](
            hidden, weight, bias, rest, grad_rest, slab, tokens, start, end, width,
            **_shared_arguments(weight, transform, tiling),
        )  # fmt: skip
        top_gradient_kernel[(triton.cdiv(tokens * top_k, _SCATTER_BLOCK),)](
            indices, grad_top, slab, tokens * top_k, top_k, start, end, width,
            BLOCK=_SCATTER_BLOCK, enable_fp_fusion=True,
        )  # fmt: skip
        grad = slab[:, : end - start]
        if grad_hidden is not None:
            grad_hidden += grad @ weight[start:end]
        if grad_weight is not None:
            torch.mm(grad.T, hidden, out=grad_weight[start:end])
        if grad_bias is not None:
            torch.sum(grad, 0, dtype=torch.float32, out=grad_bias[start:end])
    return grad_hidden, grad_weight, grad_bias


class _FusedBuckets(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        indices: Tensor,
        transform: LogitTransform,
    ) -> tuple[Tensor, Tensor]:
        with torch.cuda.device(hidden.get_device()):  # Triton launches on the current device
            top, rest = _launch_forward(hidden, weight, bias, indices, transform)
        ctx.transform = transform
        ctx.save_for_backward(hidden, weight, bias, indices, top, rest)
        return top, rest

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_top: Tensor, grad_rest: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, bias, indices, top, rest = ctx.saved_tensors
        grad_top = grad_top * ctx.transform.slope(top)
        with (
            torch.cuda.device(hidden.get_device()),
            torch.autocast(hidden.device.type, enabled=False),
        ):
            gradients = _launch_backward(
                hidden, weight, bias, indices, ctx.transform, rest,
                grad_top.contiguous(), grad_rest.contiguous(), ctx.needs_input_grad[:3],
            )  # fmt: skip
        return *gradients, None, None  # autograd casts each gradient to its input's dtype


def fused_buckets(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, indices: Tensor, transform: LogitTransform
) -> tuple[Tensor, Tensor]:
    """The logits at `indices` [N, K], and the log-sum-exp of all other logits [N]; N > 0."""
    if not (hidden.is_cuda or triton.knobs.runtime.interpret):
        raise ValueError(f"the Triton kernel needs a GPU, but hidden is on {hidden.device}")
    if hidden.dtype == torch.float64:
        raise ValueError("the Triton kernel accumulates in float32, so it does not take float64")
    ascending, order = indices.int().contiguous().sort(dim=1)
    bias = None if bias is None else bias.float().contiguous()
    top, rest = _FusedBuckets.apply(hidden.contiguous(), weight, bias, ascending, transform)
    return torch.empty_like(top).scatter(1, order, top), rest
