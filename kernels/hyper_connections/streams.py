"""The kernels that move the streams, each with its gradient and launcher.

A group takes its K base reads in one pass over the state, and ends with one write to it. In
between, a correction adds what a sublayer sees of the earlier outputs of its group. Its factors,
D = R Wᵀ, take n products an entry, so they are made where they are used and never stored.
"""

# Triton reads annotations as types of its own, so kernel arguments have none.
# mypy: allow-untyped-defs, allow-incomplete-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

from retentia.kernels.hyper_connections.tiles import (
    add_products,
    load_each,
    load_streams,
    overlaps,
    store_sums,
    token_rows,
    weighted_sum,
    zero_sums,
)
from retentia.kernels.hyper_connections.tiling import (
    Group,
    grid,
    layout,
    power_of_two,
    reducing_blocks,
    state_gradient_blocks,
    streaming_blocks,
)


@triton.jit(do_not_specialize=["tokens"])
def read_kernel(
    state,  # [T, n, C]
    gates,  # [T, P]
    bases,  # K of [T, C], written: V = R X
    tokens,
    N: tl.constexpr,
    K: tl.constexpr,
    WIDTH: tl.constexpr,
    LOGITS: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
):
    rows = token_rows(BLOCK_TOKENS)
    columns = tl.program_id(1) * BLOCK_WIDTH + tl.arange(0, BLOCK_WIDTH)[None, :]
    present = rows < tokens
    inside, cells = present & (columns < WIDTH), rows * WIDTH + columns
    streams = load_streams(state, rows, columns, inside, N, WIDTH)
    for j in tl.static_range(K):
        base = weighted_sum(streams, gates + rows * LOGITS + j * N, present, 1)
        tl.store(bases[j] + cells, base, inside)


def launch_reads(state: Tensor, gates: Tensor, group: Group) -> tuple[Tensor, ...]:
    """Each has a storage of its own, so a sublayer that keeps its input keeps no other."""
    tokens, blocks = len(state), streaming_blocks(group, state.dtype)
    bases = tuple(state.new_empty((tokens, group.width)) for _ in range(group.sublayers))
    read_kernel[grid(tokens, group, blocks)](state, gates, bases, tokens, **layout(group), **blocks)
    return bases


@triton.jit(do_not_specialize=["tokens"])
def read_gradient_kernel(
    state,  # [T, n, C]
    grad_reads,  # K of [T, C], G
    grad_mixed,  # [T, n, C], E; None where M is the identity
    products,  # [T, P], written: G Xᵀ in the place of R, and E Xᵀ in that of M
    tokens,
    N: tl.constexpr,
    K: tl.constexpr,
    WIDTH: tl.constexpr,
    LOGITS: tl.constexpr,
    VECTOR: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
):
    rows = token_rows(BLOCK_TOKENS)
    present = rows < tokens
    sums = zero_sums(LOGITS - K * N, BLOCK_TOKENS, BLOCK_WIDTH // VECTOR)
    for start in range(0, WIDTH, BLOCK_WIDTH):
        columns = start + tl.arange(0, BLOCK_WIDTH)[None, :]
        inside = present & (columns < WIDTH)
        sources = load_each(grad_reads, rows * WIDTH + columns, inside)
        if grad_mixed is not None:
            sources = sources + load_streams(grad_mixed, rows, columns, inside, N, WIDTH)
        streams = load_streams(state, rows, columns, inside, N, WIDTH)
        sums = add_products(sums, sources, streams, VECTOR)
    store_sums(products + rows * LOGITS, sums, present, 0, K * N)
    if grad_mixed is not None:
        store_sums(products + rows * LOGITS + 2 * K * N, sums, present, K * N, N * N)


def launch_read_gradient(
    state: Tensor, grad_reads: tuple[Tensor, ...], grad_exit: Tensor, group: Group
) -> Tensor:
    """The kernel's `products`."""
    tokens = len(state)
    blocks = reducing_blocks(group, state.dtype, group.sources * group.streams)
    products = state.new_empty((tokens, group.logits), dtype=torch.float32)
    read_gradient_kernel[(triton.cdiv(tokens, blocks["BLOCK_TOKENS"]),)](
        state, grad_reads, grad_exit if group.mixed else None, products, tokens,
        **layout(group), **blocks,
    )  # fmt: skip
    return products


@triton.jit(do_not_specialize=["tokens"])
def state_gradient_kernel(
    state,  # [T, n, C]
    grad_reads,  # K of [T, C], G
    grad_exit,  # [T, n, C], E
    gates,  # [T, P]
    phi,  # [P, nC]
    grad_projected,  # [T, PADDED], dp
    shrink,  # [T]
    grad_state,  # [T, n, C], written: MᵀE + RᵀG + Φ dp − shrink · X
    tokens,
    MIXED: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    WIDTH: tl.constexpr,
    LOGITS: tl.constexpr,
    PADDED: tl.constexpr,
    STAGES: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
    BLOCK_LOGITS: tl.constexpr,
):
    rows = token_rows(BLOCK_TOKENS)
    columns = tl.program_id(1) * BLOCK_WIDTH + tl.arange(0, BLOCK_WIDTH)[None, :]
    present = rows < tokens
    inside, own = present & (columns < WIDTH), gates + rows * LOGITS
    shrinks = tl.load(shrink + rows, present, other=0)
    grads = load_each(grad_reads, rows * WIDTH + columns, inside)
    if MIXED:
        exits = load_streams(grad_exit, rows, columns, inside, N, WIDTH)

    for stream in tl.range(N, num_stages=STAGES):
        total = tl.zeros((BLOCK_TOKENS, BLOCK_WIDTH), tl.float32)
        for first in range(0, LOGITS, BLOCK_LOGITS):
            logits = first + tl.arange(0, BLOCK_LOGITS)
            dp = tl.load(grad_projected + rows * PADDED + logits[None, :], present, other=0)
            places = (logits[:, None].to(tl.int64) * N + stream) * WIDTH + columns
            weights = tl.load(phi + places, (logits[:, None] < LOGITS) & (columns < WIDTH), other=0)
            total = tl.dot(dp, weights, total, input_precision="ieee")

        cells = (rows * N + stream) * WIDTH + columns
        direct = weighted_sum(grads, own + stream, present, N)
        direct -= shrinks * tl.load(state + cells, inside, other=0).to(tl.float32)
        if MIXED:
            direct += weighted_sum(exits, own + 2 * K * N + stream, present, N)
        else:
            direct += tl.load(grad_exit + cells, inside, other=0).to(tl.float32)
        tl.store(grad_state + cells, direct + total, inside)


def launch_state_gradient(
    state: Tensor,
    grad_reads: tuple[Tensor, ...],
    grad_exit: Tensor,
    gates: Tensor,
    phi: Tensor,
    grad_projected: Tensor,
    shrink: Tensor,
    group: Group,
) -> Tensor:
    """dX. Φ and dp have the dtype of the state."""
    tokens, blocks = len(state), state_gradient_blocks(group, state.dtype)
    grad_state = torch.empty_like(state)
    state_gradient_kernel[grid(tokens, group, blocks)](
        state, grad_reads, grad_exit, gates, phi, grad_projected, shrink, grad_state, tokens,
        group.mixed, **layout(group), **blocks,
    )  # fmt: skip
    return grad_state


@triton.jit(do_not_specialize=["tokens"])
def correction_kernel(
    base,  # [T, C], V[j]
    outputs,  # j of [T, C]
    gates,  # [T, P]
    read,  # [T, C], written: V[j] + Σ D[j, k] oₖ
    tokens,
    N: tl.constexpr,
    K: tl.constexpr,
    WIDTH: tl.constexpr,
    LOGITS: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
):
    J: tl.constexpr = len(outputs)
    rows = token_rows(BLOCK_TOKENS)
    columns = tl.program_id(1) * BLOCK_WIDTH + tl.arange(0, BLOCK_WIDTH)[None, :]
    present, own = rows < tokens, gates + rows * LOGITS
    inside, cells = present & (columns < WIDTH), rows * WIDTH + columns
    total = tl.load(base + cells, inside, other=0).to(tl.float32)
    earlier = load_each(outputs, cells, inside)
    factors = overlaps(own + J * N, own + K * N, present, J, N)
    for k in tl.static_range(J):
        total += factors[k] * earlier[k]
    tl.store(read + cells, total, inside)


def launch_correction(
    base: Tensor, outputs: tuple[Tensor, ...], gates: Tensor, group: Group
) -> Tensor:
    tokens, blocks, read = len(base), streaming_blocks(group, base.dtype), torch.empty_like(base)
    correction_kernel[grid(tokens, group, blocks)](
        base, outputs, gates, read, tokens, **layout(group), **blocks
    )
    return read


@triton.jit(do_not_specialize=["tokens"])
def correction_gradient_kernel(
    output,  # [T, C], oₖ
    grad_written,  # [T, C], (W E)[k]
    grad_reads,  # K − 1 − k of [T, C], G[j] for all j > k
    gates,  # [T, P]
    grad_gates,  # [T, P]
    grad_output,  # [T, C], written: (W E)[k] + Σ D[j, k] G[j]
    new_grad_gates,  # [T, P], written: `grad_gates` plus what passes through column k of D
    tokens,
    N: tl.constexpr,
    K: tl.constexpr,
    WIDTH: tl.constexpr,
    LOGITS: tl.constexpr,
    BLOCK_SUBLAYERS: tl.constexpr,
    BLOCK_STREAMS: tl.constexpr,
    VECTOR: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
):
    LATER: tl.constexpr = len(grad_reads)
    OFFSET: tl.constexpr = K - 1 - LATER  # k
    rows = token_rows(BLOCK_TOKENS)
    present, own = rows < tokens, gates + rows * LOGITS
    factors = overlaps(own + (K + OFFSET) * N, own + (OFFSET + 1) * N, present, LATER, N)
    sums = zero_sums(LATER, BLOCK_TOKENS, BLOCK_WIDTH // VECTOR)
    for start in range(0, WIDTH, BLOCK_WIDTH):
        columns = start + tl.arange(0, BLOCK_WIDTH)[None, :]
        inside, cells = present & (columns < WIDTH), rows * WIDTH + columns
        grads = load_each(grad_reads, cells, inside)
        sums = add_products(sums, grads, load_each((output,), cells, inside), VECTOR)
        total = tl.load(grad_written + cells, inside, other=0).to(tl.float32)
        for j in tl.static_range(LATER):
            total += factors[j] * grads[j]
        tl.store(grad_output + cells, total, inside)

    # Tiles are [tokens, K, n] from here on.
    offsets = tl.arange(0, BLOCK_SUBLAYERS)[None, :, None]
    streams = tl.arange(0, BLOCK_STREAMS)[None, None, :]
    grad_overlaps = tl.zeros((BLOCK_TOKENS, BLOCK_SUBLAYERS, 1), tl.float32)  # dD[:, k]
    for j in tl.static_range(LATER):
        product = tl.sum(sums[j], 1)[:, None, None]
        grad_overlaps = tl.where(offsets == OFFSET + 1 + j, product, grad_overlaps)
    real = present[:, :, None] & (streams < N)
    in_gates, firsts = real & (offsets < K), rows[:, :, None] * LOGITS + streams
    of_reads, of_writes = firsts + offsets * N, firsts + (K + offsets) * N
    write = tl.load(gates + firsts + (K + OFFSET) * N, real, other=0)
    grad_read = tl.load(grad_gates + of_reads, in_gates, other=0) + grad_overlaps * write
    tl.store(new_grad_gates + of_reads, grad_read, in_gates)
    reads = tl.load(gates + of_reads, in_gates, other=0)
    grad_write = tl.where(offsets == OFFSET, tl.sum(grad_overlaps * reads, 1, keep_dims=True), 0.0)
    grad_write += tl.load(grad_gates + of_writes, in_gates, other=0)
    tl.store(new_grad_gates + of_writes, grad_write, in_gates)


def launch_correction_gradient(
    output: Tensor,
    grad_written: Tensor,
    grad_reads: tuple[Tensor, ...],
    gates: Tensor,
    grad_gates: Tensor,
    group: Group,
) -> tuple[Tensor, Tensor]:
    """The kernel's `grad_output` and `new_grad_gates`."""
    tokens, blocks = len(output), reducing_blocks(group, grad_reads[0].dtype, len(grad_reads))
    grad_output, new_grad_gates = torch.empty_like(output), torch.empty_like(gates)
    correction_gradient_kernel[(triton.cdiv(tokens, blocks["BLOCK_TOKENS"]),)](
        output, grad_written, grad_reads, gates, grad_gates, grad_output, new_grad_gates, tokens,
        BLOCK_SUBLAYERS=power_of_two(group.sublayers), BLOCK_STREAMS=power_of_two(group.streams),
        **layout(group), **blocks,
    )  # fmt: skip
    return grad_output, new_grad_gates


@triton.jit(do_not_specialize=["tokens"])
def write_kernel(
    state,  # [T, n, C]
    outputs,  # K of [T, C]
    gates,  # [T, P]
    new_state,  # [T, n, C], written: M X + WᵀO
    tokens,
    MIXED: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    WIDTH: tl.constexpr,
    LOGITS: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
):
    rows = token_rows(BLOCK_TOKENS)
    columns = tl.program_id(1) * BLOCK_WIDTH + tl.arange(0, BLOCK_WIDTH)[None, :]
    present, own = rows < tokens, gates + rows * LOGITS
    inside = present & (columns < WIDTH)
    streams = load_streams(state, rows, columns, inside, N, WIDTH)
    written = load_each(outputs, rows * WIDTH + columns, inside)
    for i in tl.static_range(N):
        total = weighted_sum(written, own + K * N + i, present, N)
        if MIXED:
            total += weighted_sum(streams, own + (2 * K + i) * N, present, 1)
        else:
            total += streams[i]
        tl.store(new_state + (rows * N + i) * WIDTH + columns, total, inside)


def launch_write(state: Tensor, outputs: tuple[Tensor, ...], gates: Tensor, group: Group) -> Tensor:
    tokens, blocks = len(state), streaming_blocks(group, state.dtype)
    new_state = torch.empty_like(state)
    write_kernel[grid(tokens, group, blocks)](
        state, outputs, gates, new_state, tokens, group.mixed, **layout(group), **blocks
    )
    return new_state


@triton.jit(do_not_specialize=["tokens"])
def write_gradient_kernel(
    grad_exit,  # [T, n, C], E
    outputs,  # K of [T, C]
    gates,  # [T, P]
    grad_outputs,  # K of [T, C], written: W E
    grad_gates,  # [T, P], written in the place of W: O Eᵀ
    tokens,
    N: tl.constexpr,
    K: tl.constexpr,
    WIDTH: tl.constexpr,
    LOGITS: tl.constexpr,
    VECTOR: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
):
    rows = token_rows(BLOCK_TOKENS)
    present, writes = rows < tokens, rows * LOGITS + K * N
    sums = zero_sums(K * N, BLOCK_TOKENS, BLOCK_WIDTH // VECTOR)
    for start in range(0, WIDTH, BLOCK_WIDTH):
        columns = start + tl.arange(0, BLOCK_WIDTH)[None, :]
        inside, cells = present & (columns < WIDTH), rows * WIDTH + columns
        grads = load_streams(grad_exit, rows, columns, inside, N, WIDTH)
        sums = add_products(sums, load_each(outputs, cells, inside), grads, VECTOR)
        for k in tl.static_range(K):
            grad_output = weighted_sum(grads, gates + writes + k * N, present, 1)
            tl.store(grad_outputs[k] + cells, grad_output, inside)
    store_sums(grad_gates + writes, sums, present, 0, K * N)


def launch_write_gradient(
    grad_exit: Tensor, outputs: tuple[Tensor, ...], gates: Tensor, group: Group
) -> tuple[tuple[Tensor, ...], Tensor]:
    """The kernel's `grad_outputs` and `grad_gates`."""
    tokens = len(gates)
    blocks = reducing_blocks(group, grad_exit.dtype, group.sublayers * group.streams)
    grad_outputs, grad_gates = tuple(map(torch.empty_like, outputs)), torch.zeros_like(gates)
    write_gradient_kernel[(triton.cdiv(tokens, blocks["BLOCK_TOKENS"]),)](
        grad_exit, outputs, gates, grad_outputs, grad_gates, tokens, **layout(group), **blocks
    )
    return grad_outputs, grad_gates
