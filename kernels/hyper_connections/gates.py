"""From the state to the gates R, W and M, and back: kernels and their launchers.

First the joint projection Φᵀx with its RMS statistic. Then the gates, where Sinkhorn's rounds run
in the log domain, on a tile [tokens, n, n] that is padded to a power of 2.
"""

# Triton reads annotations as types of its own, so kernel arguments have none.
# mypy: allow-untyped-defs, allow-incomplete-defs

import torch
import triton
import triton.language as tl
from torch import Tensor, float32

from retentia.kernels.hyper_connections.tiles import token_rows
from retentia.kernels.hyper_connections.tiling import (
    Group,
    gate_blocks,
    layout,
    projection_blocks,
    split,
)


@triton.jit(do_not_specialize=["tokens"])
def projection_kernel(
    state,  # [T, nC]
    phi,  # [P, nC]
    projected,  # [T, parts, P], written: each part's share of Φᵀx
    squares,  # [T, parts], written: its share of x · x
    tokens,
    part_size,
    FLAT: tl.constexpr,
    LOGITS: tl.constexpr,
    BLOCK_KEPT: tl.constexpr,
    BLOCK_SUMMED: tl.constexpr,
    BLOCK_LOGITS: tl.constexpr,
):
    rows, logits = token_rows(BLOCK_KEPT), tl.arange(0, BLOCK_LOGITS)[None, :]
    first = tl.program_id(1) * part_size
    total = tl.zeros((BLOCK_KEPT, BLOCK_LOGITS), tl.float32)
    squared = tl.zeros((BLOCK_KEPT, BLOCK_SUMMED), tl.float32)
    for start in range(0, part_size, BLOCK_SUMMED):
        features = first + start + tl.arange(0, BLOCK_SUMMED)
        inside = (rows < tokens) & (features[None, :] < FLAT)
        x = tl.load(state + rows * FLAT + features[None, :], inside, other=0)
        inside = (features[:, None] < FLAT) & (logits < LOGITS)
        weights = tl.load(phi + logits.to(tl.int64) * FLAT + features[:, None], inside, other=0)
        total = tl.dot(x, weights, total, input_precision="ieee")
        squared += x.to(tl.float32) * x.to(tl.float32)
    shares = rows * tl.num_programs(1) + tl.program_id(1)
    tl.store(projected + shares * LOGITS + logits, total, (rows < tokens) & (logits < LOGITS))
    tl.store(squares + shares, tl.sum(squared, 1, keep_dims=True), rows < tokens)


def launch_projection(state: Tensor, phi: Tensor, group: Group) -> tuple[Tensor, Tensor]:
    """The kernel's `projected` and `squares`. Φ has the dtype of the state."""
    tokens, flat, blocks = len(state), phi.shape[1], projection_blocks(group, state.dtype)
    programs = triton.cdiv(tokens, blocks["BLOCK_KEPT"])
    parts, part_size = split(flat, blocks["BLOCK_SUMMED"], programs)
    projected = state.new_empty((tokens, parts, group.logits), dtype=float32)
    squares = state.new_empty((tokens, parts), dtype=float32)
    projection_kernel[(programs, parts)](
        state, phi, projected, squares, tokens, part_size, flat, group.logits, **blocks
    )
    return projected, squares


@triton.jit(do_not_specialize=["tokens", "part_size"])
def projection_gradient_kernel(
    state,  # [T, nC]
    grad_projected,  # [T, BLOCK_LOGITS], dp
    grad_phi,  # [parts, P, nC], written: each part's share of Σ dp xᵀ
    tokens,
    part_size,
    FLAT: tl.constexpr,
    LOGITS: tl.constexpr,
    BLOCK_KEPT: tl.constexpr,
    BLOCK_SUMMED: tl.constexpr,
    BLOCK_LOGITS: tl.constexpr,
):
    features = tl.program_id(0) * BLOCK_KEPT + tl.arange(0, BLOCK_KEPT)[:, None]
    part, logits = tl.program_id(1).to(tl.int64), tl.arange(0, BLOCK_LOGITS)[None, :]
    total = tl.zeros((BLOCK_KEPT, BLOCK_LOGITS), tl.float32)
    for start in range(0, part_size, BLOCK_SUMMED):
        rows = part * part_size + start + tl.arange(0, BLOCK_SUMMED)
        inside = (features < FLAT) & (rows[None, :] < tokens)
        x = tl.load(state + rows[None, :] * FLAT + features, inside, other=0)
        cells = rows[:, None] * BLOCK_LOGITS + logits
        grads = tl.load(grad_projected + cells, rows[:, None] < tokens, other=0)
        total = tl.dot(x, grads, total, input_precision="ieee")
    inside = (features < FLAT) & (logits < LOGITS)
    tl.store(grad_phi + (part * LOGITS + logits) * FLAT + features, total, inside)


def launch_projection_gradient(state: Tensor, grad_projected: Tensor, group: Group) -> Tensor:
    """dΦᵀ [P, nC], in float32."""
    tokens, flat = len(state), group.streams * group.width
    blocks = projection_blocks(group, state.dtype)
    programs = triton.cdiv(flat, blocks["BLOCK_KEPT"])
    parts, part_size = split(tokens, blocks["BLOCK_SUMMED"], programs)
    grad_phi = state.new_empty((parts, group.logits, flat), dtype=float32)
    projection_gradient_kernel[(programs, parts)](
        state, grad_projected, grad_phi, tokens, part_size, flat, group.logits, **blocks
    )
    return grad_phi.sum(0) if parts > 1 else grad_phi[0]


@triton.jit
def mix_entries(N: tl.constexpr, BLOCK_STREAMS: tl.constexpr):
    """Each entry's place in M, whether it has one, and the logit to use where it has none.

    The padding is a block of its own on the diagonal, so no row or column is empty.
    """
    i, j = tl.arange(0, BLOCK_STREAMS)[None, :, None], tl.arange(0, BLOCK_STREAMS)[None, None, :]
    return i * N + j, (i < N) & (j < N), tl.where((i >= N) & (j >= N), 0.0, float("-inf"))


@triton.jit
def _normalise(logits, AXIS: tl.constexpr):
    """The log-softmax, and what it took away."""
    largest = tl.max(logits, AXIS, keep_dims=True)
    shifted = logits - largest
    log_sum = tl.log(tl.sum(tl.exp(shifted), AXIS, keep_dims=True))
    return shifted - log_sum, largest + log_sum


@triton.jit
def sinkhorn(logits, ROUNDS: tl.constexpr, LAST_AXIS: tl.constexpr):
    for _ in range(ROUNDS):
        logits = _normalise(logits, 3 - LAST_AXIS)[0]
        logits = _normalise(logits, LAST_AXIS)[0]
    return tl.exp(logits)


@triton.jit
def sinkhorn_gradient(logits, grad, scratch, ROUNDS: tl.constexpr, LAST_AXIS: tl.constexpr):
    """Makes the rounds again, and then undoes them one by one.

    `scratch` [tokens, 1, 1] points at room for the 2 · ROUNDS vectors that they take away.
    """
    SIZE: tl.constexpr = logits.shape[1]
    along = tl.arange(0, SIZE)[None, :]
    firsts = scratch + tl.expand_dims(along, 3 - LAST_AXIS)
    lasts = scratch + SIZE + tl.expand_dims(along, LAST_AXIS)
    for done in range(ROUNDS):
        logits, taken = _normalise(logits, 3 - LAST_AXIS)
        tl.store(firsts + done * 2 * SIZE, taken)
        logits, taken = _normalise(logits, LAST_AXIS)
        tl.store(lasts + done * 2 * SIZE, taken)

    tl.debug_barrier()  # each thread goes on to read what the program's other threads stored

    grad *= tl.exp(logits)
    for undone in range(ROUNDS):
        offset = (ROUNDS - 1 - undone) * 2 * SIZE
        grad -= tl.exp(logits) * tl.sum(grad, LAST_AXIS, keep_dims=True)
        logits += tl.load(lasts + offset)
        grad -= tl.exp(logits) * tl.sum(grad, 3 - LAST_AXIS, keep_dims=True)
        logits += tl.load(firsts + offset)
    return grad


@triton.jit
def _sum_parts(shares, rows, entries, inside, parts, SIZE: tl.constexpr):
    """Over the middle axis of [T, parts, SIZE]."""
    cells = shares + rows * parts * SIZE + entries
    total = tl.load(cells, inside, other=0)
    for part in range(1, parts):
        total += tl.load(cells + part * SIZE, inside, other=0)
    return total


@triton.jit
def _logits(normalised, scale, bias, entries, real):
    """z = a r p + b."""
    scales = tl.load(scale + entries, real, other=0).to(tl.float32)
    return scales * normalised + tl.load(bias + entries, real, other=0).to(tl.float32)


@triton.jit(do_not_specialize=["tokens", "parts"])
def gate_kernel(
    projected,  # [T, parts, P]
    squares,  # [T, parts]
    scale,  # [P]
    bias,  # [P]
    gates,  # [T, P], written
    normalised,  # [T, P], written: r p
    inverse_rms,  # [T], written: r
    tokens,
    parts,
    eps,
    N: tl.constexpr,
    K: tl.constexpr,
    WIDTH: tl.constexpr,
    LOGITS: tl.constexpr,
    ROUNDS: tl.constexpr,
    LAST_AXIS: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr,
    BLOCK_LOGITS: tl.constexpr,
    BLOCK_STREAMS: tl.constexpr,
):
    rows, entries = token_rows(BLOCK_TOKENS), tl.arange(0, BLOCK_LOGITS)[None, :]
    present, real = rows < tokens, entries < 2 * K * N
    mean_square = _sum_parts(squares, rows, 0, present, parts, 1) / (N * WIDTH)
    r = tl.rsqrt(tl.where(present, mean_square + eps, 1.0).to(tl.float32))
    tl.store(inverse_rms + rows, r, present)

    rp = r * _sum_parts(projected, rows, entries, present & real, parts, LOGITS)
    shares = tl.sigmoid(_logits(rp, scale, bias, entries, real))
    cells = rows * LOGITS + entries
    tl.store(normalised + cells, rp, present & real)
    tl.store(gates + cells, tl.where(entries < K * N, shares, 2 * shares), present & real)

    if ROUNDS > 0:
        places, in_mix, padding = mix_entries(N, BLOCK_STREAMS)
        places += 2 * K * N
        inside = present[:, :, None] & in_mix
        mix_cells = rows[:, :, None] * LOGITS + places
        mix_rp = _sum_parts(projected, rows[:, :, None], places, inside, parts, LOGITS)
        mix_rp *= r[:, :, None]
        logits = tl.where(in_mix, _logits(mix_rp, scale, bias, places, in_mix), padding)
        tl.store(normalised + mix_cells, mix_rp, inside)
        tl.store(gates + mix_cells, sinkhorn(logits, ROUNDS, LAST_AXIS), inside)


def launch_gates(
    projected: Tensor, squares: Tensor, scale: Tensor, bias: Tensor, group: Group, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The kernel's `gates`, `normalised` and `inverse_rms`."""
    (tokens, parts), blocks = squares.shape, gate_blocks(group)
    gates, normalised = (projected.new_empty((tokens, group.logits)) for _ in range(2))
    inverse_rms = projected.new_empty(tokens)
    gate_kernel[(triton.cdiv(tokens, blocks["BLOCK_TOKENS"]),)](
        projected, squares, scale, bias, gates, normalised, inverse_rms, tokens, parts, float(eps),
        **layout(group), **blocks,
    )  # fmt: skip
    return gates, normalised, inverse_rms


@triton.jit
def _logit_gradient(grad, rp, scale, shares, entries, real, LOGITS: tl.constexpr):
    """a dz, after storing this program's shares of da and db."""
    cells = shares + tl.program_id(0).to(tl.int64) * 2 * LOGITS + entries
    tl.store(cells, tl.sum(grad * rp, 0, keep_dims=True), real)
    tl.store(cells + LOGITS, tl.sum(grad, 0, keep_dims=True), real)
    return grad * tl.load(scale + entries, real, other=0).to(tl.float32)


@triton.jit(do_not_specialize=["tokens"])
def gate_gradient_kernel(
    grad_gates,  # [T, P]: dW, and the corrections' part of dR
    products,  # [T, P]: G Xᵀ in the place of R and E Xᵀ in that of M; nothing in that of W
    gates,  # [T, P]
    normalised,  # [T, P]
    inverse_rms,  # [T]
    scale,  # [P]
    bias,  # [P]
    grad_projected,  # [T, BLOCK_LOGITS], written: dp, padded with zeros
    shrink,  # [T], written: dr r³ / nC
    shares,  # [programs, 2, P], written: each program's share of da and db
    scratch,  # [programs · BLOCK_TOKENS, 2 · ROUNDS, BLOCK_STREAMS] or None
    tokens,
    N: tl.constexpr,
    K: tl.constexpr,
    WIDTH: tl.constexpr,
    LOGITS: tl.constexpr,
    ROUNDS: tl.constexpr,
    LAST_AXIS: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr,
    BLOCK_LOGITS: tl.constexpr,
    BLOCK_STREAMS: tl.constexpr,
):
    rows, entries = token_rows(BLOCK_TOKENS), tl.arange(0, BLOCK_LOGITS)[None, :]
    present, real, is_read = rows < tokens, entries < 2 * K * N, entries < K * N
    cells = rows * LOGITS + entries
    r = tl.load(inverse_rms + rows, present, other=0)
    rp = tl.load(normalised + cells, present & real, other=0)
    gate = tl.load(gates + cells, present & real, other=0)
    grad = tl.load(grad_gates + cells, present & real, other=0)
    grad += tl.load(products + cells, present & is_read, other=0)
    grad *= gate * (1 - tl.where(is_read, gate, gate / 2))  # dz
    scaled = _logit_gradient(grad, rp, scale, shares, entries, real, LOGITS)
    not_mix = real | (entries >= LOGITS)
    tl.store(grad_projected + rows * BLOCK_LOGITS + entries, r * scaled, present & not_mix)
    radial = tl.sum(scaled * rp, 1, keep_dims=True)  # r dr

    if ROUNDS > 0:
        places, in_mix, padding = mix_entries(N, BLOCK_STREAMS)
        places += 2 * K * N
        inside = present[:, :, None] & in_mix
        mix_cells = rows[:, :, None] * LOGITS + places
        mix_rp = tl.load(normalised + mix_cells, inside, other=0)
        logits = tl.where(in_mix, _logits(mix_rp, scale, bias, places, in_mix), padding)
        room = scratch + rows[:, :, None] * (2 * ROUNDS * BLOCK_STREAMS)
        mix_grad = tl.load(products + mix_cells, inside, other=0)
        mix_grad = sinkhorn_gradient(logits, mix_grad, room, ROUNDS, LAST_AXIS)
        mix_scaled = _logit_gradient(mix_grad, mix_rp, scale, shares, places, in_mix, LOGITS)
        padded_cells = rows[:, :, None] * BLOCK_LOGITS + places
        tl.store(grad_projected + padded_cells, r[:, :, None] * mix_scaled, inside)
        radial += tl.sum(tl.sum(mix_scaled * mix_rp, 2), 1, keep_dims=True)

    tl.store(shrink + rows, radial * r * r / (N * WIDTH), present)


def launch_gate_gradient(
    grad_gates: Tensor,
    products: Tensor,
    gates: Tensor,
    normalised: Tensor,
    inverse_rms: Tensor,
    scale: Tensor,
    bias: Tensor,
    group: Group,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The kernel's `grad_projected` in `dtype`, its `shrink`, da and db."""
    tokens, blocks = len(gates), gate_blocks(group)
    programs = triton.cdiv(tokens, blocks["BLOCK_TOKENS"])
    grad_projected = gates.new_empty((tokens, group.padded_logits), dtype=dtype)
    shrink, shares = gates.new_empty(tokens), gates.new_empty((programs, 2, group.logits))
    room = programs * blocks["BLOCK_TOKENS"] * 2 * group.rounds * blocks["BLOCK_STREAMS"]
    gate_gradient_kernel[(programs,)](
        grad_gates, products, gates, normalised, inverse_rms, scale, bias,
        grad_projected, shrink, shares, gates.new_empty(room) if group.mixed else None, tokens,
        **layout(group), **blocks,
    )  # fmt: skip
    grad_scale, grad_bias = shares.sum(0)
    return grad_projected, shrink, grad_scale, grad_bias
