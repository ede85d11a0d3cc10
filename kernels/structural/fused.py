"""The Structural branch in Triton: kernels, launchers and the autograd function.

Forward, a program takes a block of tokens through gate, up and the activation, and then through
down and the add. In between, its k channels wait in a buffer that only it touches, so k has no
limit. Backward, one kernel mirrors that, from the output's gradient to that of x. Another sums the
gradients of trained weights over tokens. Nothing is added atomically, so results repeat exactly.
"""

# Triton reads annotations as types of its own, so kernel arguments have none.
# mypy: allow-untyped-defs, allow-incomplete-defs

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

_WIDEST_BLOCK = 64


def size_class(channels: int) -> int:
    """16, 32, 64, or 128 for all above. A sequence that grows compiles once for each class."""
    return min(max(16, 1 << (channels - 1).bit_length()), 2 * _WIDEST_BLOCK)


def tiling(channels: int, width: int, dtype: torch.dtype) -> dict[str, Any]:
    """The arguments that all three kernels take."""
    block = min(size_class(channels), _WIDEST_BLOCK)
    if dtype == torch.float32:  # no tensor cores, so operands pass through registers
        tokens, features = 32, 16
    elif block < _WIDEST_BLOCK:  # bound by reading activations, so make many programs
        tokens, features = 32, 128
    else:  # each program reads all of the weights, so make fewer
        tokens, features = 64, 64
    return {
        "channels": channels,
        "padded": -(-channels // block) * block,  # the width of the [N, k] tensors in between
        "WIDTH": width,
        "ONE_BLOCK": channels <= block,
        "BLOCK_TOKENS": tokens,
        "BLOCK_CHANNELS": block,
        "BLOCK_WIDTH": features,
        "num_warps": 8 if block == _WIDEST_BLOCK else 4,
        "num_stages": 3 if torch.version.hip is None else 2,  # gfx942 has 64 KiB of shared memory
        "enable_fp_fusion": True,
    }


@triton.jit
def load_tile(matrix, rows, columns, height, width):
    """From a contiguous [height, width] matrix, with zeros beyond its edges."""
    inside = (rows[:, None] < height) & (columns[None, :] < width)
    return tl.load(matrix + rows[:, None].to(tl.int64) * width + columns[None, :], inside, other=0)


@triton.jit
def store_tile(matrix, rows, columns, height, width, tile):
    inside = (rows[:, None] < height) & (columns[None, :] < width)
    cells = matrix + rows[:, None].to(tl.int64) * width + columns[None, :]
    tl.store(cells, tile.to(matrix.dtype.element_ty), inside)


@triton.jit
def add_product(total, left, right):
    """total + left @ right, multiplied in the dtype of `left` and summed in float32."""
    return tl.dot(left, right.to(left.dtype), total, input_precision="ieee")


@triton.jit
def activate(z, ACTIVATION: tl.constexpr):
    """act(z) and its derivative, in float32."""
    if ACTIVATION == "silu":
        share = tl.sigmoid(z)
        value, slope = z * share, share * (1 + z * (1 - share))
    elif ACTIVATION == "gelu":
        share = 0.5 + 0.5 * tl.erf(z * 0.7071067811865476)
        value, slope = z * share, share + z * 0.3989422804014327 * tl.exp(-0.5 * z * z)
    elif ACTIVATION == "gelu_tanh":  # (1 + tanh y) / 2 is sigmoid(2y)
        share = tl.sigmoid(z * (1.5957691216057308 + 0.07135481627260025 * z * z))
        rise = share * (1 - share) * (1.5957691216057308 + 0.21406444881780073 * z * z)
        value, slope = z * share, share + z * rise
    else:
        tl.static_assert(ACTIVATION == "relu")
        value, slope = tl.where(z < 0, 0.0, z), tl.where(z > 0, 1.0, 0.0)  # a NaN stays one
    return value, slope


@triton.jit(do_not_specialize=["tokens", "channels"])
def branch_kernel(
    x,  # [N, d]
    residual,  # [N, d]
    gate,  # [k, d] or None
    up,  # [k, d]
    down,  # [d, k]
    scale,  # [N] or None
    output,  # [N, d], written
    hidden,  # [N, padded], written: scale · act(x Gᵀ) ⊙ x Uᵀ
    gates,  # [N, padded] or None, written: x Gᵀ
    ups,  # [N, padded] or None, written: x Uᵀ
    tokens,
    channels,
    padded,
    ACTIVATION: tl.constexpr,
    WIDTH: tl.constexpr,
    ONE_BLOCK: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
):
    if ONE_BLOCK:
        padded = BLOCK_CHANNELS  # so that the loops over channels fold away
    rows = tl.program_id(0).to(tl.int64) * BLOCK_TOKENS + tl.arange(0, BLOCK_TOKENS)

    for first in range(0, padded, BLOCK_CHANNELS):
        columns = first + tl.arange(0, BLOCK_CHANNELS)
        gate_tile = tl.zeros((BLOCK_TOKENS, BLOCK_CHANNELS), tl.float32)
        up_tile = tl.zeros((BLOCK_TOKENS, BLOCK_CHANNELS), tl.float32)
        for start in range(0, WIDTH, BLOCK_WIDTH):
            features = start + tl.arange(0, BLOCK_WIDTH)
            inputs = load_tile(x, rows, features, tokens, WIDTH)
            weights = load_tile(up, columns, features, channels, WIDTH)
            up_tile = add_product(up_tile, inputs, tl.trans(weights))
            if gate is not None:
                weights = load_tile(gate, columns, features, channels, WIDTH)
                gate_tile = add_product(gate_tile, inputs, tl.trans(weights))
        if gates is not None:
            store_tile(gates, rows, columns, tokens, padded, gate_tile)
        if ups is not None:
            store_tile(ups, rows, columns, tokens, padded, up_tile)

        if gate is not None:
            active = activate(gate_tile, ACTIVATION)[0] * up_tile
        else:
            active = activate(up_tile, ACTIVATION)[0]
        if scale is not None:
            active *= tl.load(scale + rows, rows < tokens, other=0).to(tl.float32)[:, None]
        store_tile(hidden, rows, columns, tokens, padded, active)

    tl.debug_barrier()  # each thread goes on to read what the program's other threads stored

    for start in range(0, WIDTH, BLOCK_WIDTH):
        features = start + tl.arange(0, BLOCK_WIDTH)
        branch = tl.zeros((BLOCK_TOKENS, BLOCK_WIDTH), tl.float32)
        for first in range(0, padded, BLOCK_CHANNELS):
            columns = first + tl.arange(0, BLOCK_CHANNELS)
            stored = load_tile(hidden, rows, columns, tokens, padded)
            downs = load_tile(down, features, columns, WIDTH, channels)
            branch = add_product(branch, stored, tl.trans(downs))
        total = load_tile(residual, rows, features, tokens, WIDTH).to(tl.float32) + branch
        store_tile(output, rows, features, tokens, WIDTH, total)


def launch_forward(
    x: Tensor,
    residual: Tensor,
    gate: Tensor | None,
    up: Tensor,
    down: Tensor,
    scale: Tensor | None,
    activation: str,
    *,
    keep: bool,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """The kernel's `output` and `hidden`, and with `keep` its `gates` and `ups`."""
    tokens, width = x.shape
    blocks = tiling(len(up), width, x.dtype)
    output, hidden = torch.empty_like(residual), x.new_empty((tokens, blocks["padded"]))
    gates = torch.empty_like(hidden) if keep and gate is not None else None
    ups = torch.empty_like(hidden) if keep else None
    branch_kernel[(triton.cdiv(tokens, blocks["BLOCK_TOKENS"]),)](
        x, residual, gate, up, down, scale, output, hidden, gates, ups, tokens,
        ACTIVATION=activation, **blocks,
    )  # fmt: skip
    return output, hidden, gates, ups


# Tokens are split among programs until there are about this many, or the splits this short.
_PROGRAMS, _SHORTEST_SPLIT = 512, 256


@triton.jit(do_not_specialize=["tokens", "channels"])
def token_gradient_kernel(
    grad_output,  # [N, d]
    gate,  # [k, d] or None
    up,  # [k, d]
    down,  # [d, k]
    scale,  # [N] or None
    gates,  # [N, padded] or None
    ups,  # [N, padded]
    grad_gates,  # [N, padded] or None, written
    grad_ups,  # [N, padded], written
    grad_x,  # [N, d] or None, written
    grad_scale,  # [N] or None, written
    tokens,
    channels,
    padded,
    ACTIVATION: tl.constexpr,
    WIDTH: tl.constexpr,
    ONE_BLOCK: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
):
    if ONE_BLOCK:
        padded = BLOCK_CHANNELS
    rows = tl.program_id(0).to(tl.int64) * BLOCK_TOKENS + tl.arange(0, BLOCK_TOKENS)

    by_scale = tl.zeros((BLOCK_TOKENS,), tl.float32)
    for first in range(0, padded, BLOCK_CHANNELS):
        columns = first + tl.arange(0, BLOCK_CHANNELS)
        grad = tl.zeros((BLOCK_TOKENS, BLOCK_CHANNELS), tl.float32)
        for start in range(0, WIDTH, BLOCK_WIDTH):
            features = start + tl.arange(0, BLOCK_WIDTH)
            incoming = load_tile(grad_output, rows, features, tokens, WIDTH)
            downs = load_tile(down, features, columns, WIDTH, channels)
            grad = add_product(grad, incoming.to(ups.dtype.element_ty), downs)

        up_tile = load_tile(ups, rows, columns, tokens, padded).to(tl.float32)
        if gate is not None:
            gate_tile = load_tile(gates, rows, columns, tokens, padded).to(tl.float32)
            by_up, slope = activate(gate_tile, ACTIVATION)
            active = by_up * up_tile
        else:
            active, by_up = activate(up_tile, ACTIVATION)
        if grad_scale is not None:
            by_scale += tl.sum(grad * active, 1)
        if scale is not None:
            grad *= tl.load(scale + rows, rows < tokens, other=0).to(tl.float32)[:, None]
        store_tile(grad_ups, rows, columns, tokens, padded, grad * by_up)
        if gate is not None:
            store_tile(grad_gates, rows, columns, tokens, padded, grad * up_tile * slope)
    if grad_scale is not None:
        tl.store(grad_scale + rows, by_scale.to(grad_scale.dtype.element_ty), rows < tokens)

    if grad_x is not None:
        tl.debug_barrier()  # each thread goes on to read what the program's other threads stored
        for start in range(0, WIDTH, BLOCK_WIDTH):
            features = start + tl.arange(0, BLOCK_WIDTH)
            total = tl.zeros((BLOCK_TOKENS, BLOCK_WIDTH), tl.float32)
            for first in range(0, padded, BLOCK_CHANNELS):
                columns = first + tl.arange(0, BLOCK_CHANNELS)
                stored = load_tile(grad_ups, rows, columns, tokens, padded)
                weights = load_tile(up, columns, features, channels, WIDTH)
                total = add_product(total, stored, weights)
                if gate is not None:
                    stored = load_tile(grad_gates, rows, columns, tokens, padded)
                    weights = load_tile(gate, columns, features, channels, WIDTH)
                    total = add_product(total, stored, weights)
            store_tile(grad_x, rows, features, tokens, WIDTH, total)


@triton.jit(do_not_specialize=["tokens", "channels", "split_tokens"])
def weight_gradient_kernel(
    left,  # [N, padded]
    right,  # [N, d]
    sums,  # [splits * k, d], written: leftᵀ right over each split of the tokens
    tokens,
    split_tokens,  # a multiple of BLOCK_TOKENS
    channels,
    padded,
    WIDTH: tl.constexpr,
    ONE_BLOCK: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
):
    features = tl.program_id(0) * BLOCK_WIDTH + tl.arange(0, BLOCK_WIDTH)
    columns = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)
    split = tl.program_id(2).to(tl.int64)
    total = tl.zeros((BLOCK_CHANNELS, BLOCK_WIDTH), tl.float32)
    for start in range(0, split_tokens, BLOCK_TOKENS):
        rows = split * split_tokens + start + tl.arange(0, BLOCK_TOKENS)
        left_tile = tl.trans(load_tile(left, rows, columns, tokens, padded))
        total = add_product(total, left_tile, load_tile(right, rows, features, tokens, WIDTH))
    store_tile(sums, split * channels + columns, features, (split + 1) * channels, WIDTH, total)


def launch_token_gradients(
    grad_output: Tensor,
    gate: Tensor | None,
    up: Tensor,
    down: Tensor,
    scale: Tensor | None,
    gates: Tensor | None,
    ups: Tensor,
    activation: str,
    *,
    of_x: bool,
    of_scale: bool,
) -> tuple[Tensor | None, Tensor, Tensor | None, Tensor | None]:
    """The gradients of `gates` and `ups`, and where asked for, of x and `scale`."""
    tokens, width = grad_output.shape
    blocks = tiling(len(up), width, ups.dtype)
    gradients = (
        None if gates is None else torch.empty_like(gates),
        torch.empty_like(ups),
        ups.new_empty((tokens, width)) if of_x else None,
        torch.empty_like(scale) if of_scale and scale is not None else None,
    )
    token_gradient_kernel[(triton.cdiv(tokens, blocks["BLOCK_TOKENS"]),)](
        grad_output, gate, up, down, scale, gates, ups, *gradients, tokens,
        ACTIVATION=activation, **blocks,
    )  # fmt: skip
    return gradients


def launch_weight_gradient(left: Tensor, right: Tensor, channels: int) -> Tensor:
    """left[:, :k]ᵀ right, [k, d]. A library's product would round it to the activations' dtype."""
    tokens, width = right.shape
    blocks = tiling(channels, width, left.dtype)
    grid = triton.cdiv(width, blocks["BLOCK_WIDTH"]), blocks["padded"] // blocks["BLOCK_CHANNELS"]
    split_tokens = max(_SHORTEST_SPLIT, min(tokens, tokens * grid[0] * grid[1] // _PROGRAMS))
    split_tokens = triton.cdiv(min(split_tokens, tokens), blocks["BLOCK_TOKENS"])
    split_tokens *= blocks["BLOCK_TOKENS"]
    splits = triton.cdiv(tokens, split_tokens)
    sums = left.new_empty((splits, channels, width), dtype=torch.float32)
    weight_gradient_kernel[(*grid, splits)](left, right, sums, tokens, split_tokens, **blocks)
    return sums.sum(0) if splits > 1 else sums[0]


class _FusedBranch(torch.autograd.Function):
    """With frozen weights it keeps nothing of size [N, d] for the backward pass."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        residual: Tensor,
        gate: Tensor | None,
        up: Tensor,
        down: Tensor,
        scale: Tensor | None,
        activation: str,
        recording: bool,
    ) -> Tensor:
        of_x, _, of_gate, of_up, of_down, of_scale, *_ = ctx.needs_input_grad
        keep = recording and (of_x or of_gate or of_up or of_scale)
        with torch.cuda.device(x.get_device()):  # Triton launches on the current device
            output, hidden, gates, ups = launch_forward(
                x, residual, gate, up, down, scale, activation, keep=keep
            )
        ctx.activation = activation
        ctx.save_for_backward(
            x if of_gate or of_up else None, hidden if of_down else None,
            gate, up, down, scale, gates, ups,
        )  # fmt: skip
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        x, hidden, gate, up, down, scale, gates, ups = ctx.saved_tensors
        of_x, _, of_gate, of_up, of_down, of_scale, *_ = ctx.needs_input_grad
        grad_x = grad_gate = grad_up = grad_down = grad_scale = None
        grad_output, channels = grad_output.contiguous(), len(up)
        with torch.cuda.device(grad_output.get_device()):
            if ups is not None:
                grad_gates, grad_ups, grad_x, grad_scale = launch_token_gradients(
                    grad_output, gate, up, down, scale, gates, ups, ctx.activation,
                    of_x=of_x, of_scale=of_scale,
                )  # fmt: skip
                if of_gate and grad_gates is not None:
                    grad_gate = launch_weight_gradient(grad_gates, x, channels)
                if of_up:
                    grad_up = launch_weight_gradient(grad_ups, x, channels)
            if of_down:
                grad_down = launch_weight_gradient(hidden, grad_output, channels).T
        # Autograd casts each gradient to its input's dtype.
        return grad_x, grad_output, grad_gate, grad_up, grad_down, grad_scale, None, None


def fused_branch(
    x: Tensor,
    residual: Tensor,
    gate: Tensor | None,
    up: Tensor,
    down: Tensor,
    scale: Tensor | None,
    activation: str,
) -> Tensor:
    """For at least one token and one channel."""
    width, scale = x.shape[-1], None if scale is None else scale.reshape(-1)
    tensors = x.reshape(-1, width), residual.reshape(-1, width), gate, up, down, scale
    if not (x.is_cuda or x.is_meta or triton.knobs.runtime.interpret):
        raise ValueError(f"the Triton kernel needs a GPU, but x is on {x.device}")
    if any(tensor is not None and tensor.dtype == torch.float64 for tensor in tensors):
        raise ValueError("the Triton kernel accumulates in float32, so it does not take float64")
    contiguous = [None if tensor is None else tensor.contiguous() for tensor in tensors]
    return _FusedBranch.apply(*contiguous, activation, torch.is_grad_enabled()).view(x.shape)
