"""The memory update: checks its inputs and takes the fastest path that works."""

from typing import Any, Literal, NamedTuple, get_args

import torch
from torch import Tensor

from retentia.kernels.memory.chunked import chunked_update
from retentia.kernels.memory.reference import Read, Updated, Writes, reference_update
from retentia.kernels.runtime import verification

Backend = Literal["auto", "pytorch", "triton"]

_BACKENDS, _READS = get_args(Backend), get_args(Read)
_DTYPES = (torch.bfloat16, torch.float16, torch.float32)  # that the kernels take, coarsest first
_WIDEST = 256  # one program walks the whole of dk or dv, so wider memories go to PyTorch


def memory_update(
    writes: Writes,
    state: Tensor,
    momentum: Tensor | None = None,
    *,
    queries: Tensor | None = None,
    read: Read = "after",
    chunk: int = 64,
    backend: Backend = "auto",
) -> Updated:
    """Write T tokens to matrix memories, and read them on the way.

    All is computed in the dtype of `state`, also under autocast. Leading axes are broadcast.

    The kernels take dk, dv ≤ 256 and a state in float32. They multiply in IEEE float32, so they
    leave NVIDIA's tensor cores unused, and they copy tensors that are broadcast.

    Args:
        writes: Keys, values and gates.
        state: S, [..., dv, dk], in float32 or float64. It is not changed.
        momentum: m, likewise. It goes with `writes.log_momentum`.
        queries: [..., T, dk].
        read: Whether a query meets the state after its own token's write, or before it.
        chunk: How many tokens PyTorch takes at once. It changes only speed and rounding.
        backend: "auto" takes Triton on a GPU where it has matched the reference, and PyTorch
            elsewhere. "triton" skips that check and never falls back. Only "pytorch" can be
            differentiated twice.
    """
    if backend not in _BACKENDS or read not in _READS or chunk < 1:
        raise ValueError(f"no such backend, read or chunk: {backend!r}, {read!r}, {chunk}")
    _check(writes, state, momentum, queries)
    device = state.device
    may_fuse = backend == "triton" or (backend == "auto" and verification.triton_runs_on(device))
    if may_fuse and _takes_kernels(writes, state, momentum, queries, read, backend):
        from retentia.kernels.memory.fused import fused_update  # imports Triton

        return fused_update(writes, state, momentum, queries, read)
    dtype = state.dtype
    writes = Writes(*[x if x is None or x.dtype == dtype else x.to(dtype) for x in writes])  # type: ignore[arg-type]
    queries = None if queries is None else queries.to(dtype)
    if not torch.is_autocast_enabled(device.type):  # entering the context is dear for one token
        return chunked_update(writes, state, momentum, queries, read, chunk)
    with torch.autocast(device.type, enabled=False):
        return chunked_update(writes, state, momentum, queries, read, chunk)


def _check(writes: Writes, state: Tensor, momentum: Tensor | None, queries: Tensor | None) -> None:
    if (momentum is None) != (writes.log_momentum is None):
        raise ValueError("`momentum` and `log_momentum` must be given together")
    try:
        keys, values, matrix = writes.keys.shape, writes.values.shape, state.shape
        tokens, key_size, value_size = keys[-2], keys[-1], values[-1]
        fits = values[-2] == tokens > 0 and matrix[-2] == value_size and matrix[-1] == key_size
    except IndexError:
        fits = False
    if not fits:
        raise ValueError("keys, values and state must be [T, dk], [T, dv] and [dv, dk], with T > 0")
    for name, gate in zip(writes._fields[2:], writes[2:], strict=True):
        if gate is not None and (not gate.ndim or gate.shape[-1] != tokens):
            raise ValueError(f"{name} must be [..., {tokens}], not {list(gate.shape)}")
    for name, x, rows in (("momentum", momentum, value_size), ("queries", queries, tokens)):
        if x is not None and x.shape[-2:] != (rows, key_size):
            raise ValueError(f"{name} must be [..., {rows}, {key_size}], not {list(x.shape)}")


class _Variant(NamedTuple):
    key_size: int
    value_size: int
    dtypes: tuple[torch.dtype | None, ...]  # of the writes, state, momentum and queries, if given
    read: Read
    recording: bool


def _takes_kernels(
    writes: Writes,
    state: Tensor,
    momentum: Tensor | None,
    queries: Tensor | None,
    read: Read,
    backend: Backend,
) -> bool:
    tensors = (*writes, state, momentum, queries)
    given = [x for x in tensors if x is not None]
    obstacle = _obstacle(state, momentum, given)
    if obstacle and backend == "triton":
        raise ValueError(f'the Triton kernels take {obstacle}; use backend="auto"')
    if obstacle or not all(x.numel() for x in given):
        return False
    if backend == "triton":
        return True
    dtypes = tuple(None if x is None else x.dtype for x in tensors)
    recording = torch.is_grad_enabled() and any(x.requires_grad for x in given)
    variant = _Variant(state.shape[-1], state.shape[-2], dtypes, read, recording)
    return _CHECK.passes(state.device, min((x.dtype for x in given), key=_DTYPES.index), variant)


def _obstacle(state: Tensor, momentum: Tensor | None, given: list[Tensor]) -> str | None:
    if max(state.shape[-2:]) > _WIDEST:
        return f"dv and dk of at most {_WIDEST}, not {list(state.shape[-2:])}"
    for matrix in (state, momentum):
        if matrix is not None and matrix.dtype != torch.float32:
            return f"a state and a momentum in float32, not {matrix.dtype}"
    for tensor in given:
        if tensor.dtype not in _DTYPES:
            return f"float32, float16 and bfloat16, not {tensor.dtype}"
        if tensor.device != state.device:
            return f"tensors on one device, not on {tensor.device} and {state.device}"
    return None


def _trial(
    device: torch.device, dtype: torch.dtype, variant: _Variant
) -> tuple[list[Tensor], list[Tensor]]:
    """Results and gradients of two chunks and a tail, by Triton and by the reference in fp32."""
    from retentia.kernels.memory.fused import fused_update

    key_size, value_size, dtypes, read, recording = variant
    tokens, generator = 67, torch.Generator().manual_seed(0)

    def draw(*shape: int) -> Tensor:
        drawn = torch.randn(2, *shape, generator=generator, device="cpu", dtype=torch.float32)
        return drawn.to(device)

    drawn = (
        draw(tokens, key_size).tanh() / key_size**0.5,
        draw(tokens, value_size),
        -draw(tokens).sigmoid() / 16,
        draw(tokens).sigmoid(),
        -draw(tokens).sigmoid() / 8,
        draw(value_size, key_size),
        draw(value_size, key_size),
        draw(tokens, key_size),
    )
    inputs = [None if kind is None else x.to(kind) for x, kind in zip(drawn, dtypes, strict=True)]
    weights = draw(tokens, value_size), draw(value_size, key_size), draw(value_size, key_size)

    def outcome(fused: bool) -> list[Tensor]:
        leaves: list[Any] = [
            None if x is None else (x if fused else x.float()).detach().requires_grad_(recording)
            for x in inputs
        ]
        state, momentum, queries = leaves[5:]
        update = fused_update if fused else reference_update
        updated = update(Writes(*leaves[:5]), state, momentum, queries, read)
        results = [x for x in updated if x is not None]
        if recording:
            seeds = [weight for weight, x in zip(weights, updated, strict=True) if x is not None]
            results += torch.autograd.grad(results, [x for x in leaves if x is not None], seeds)
        return [x.detach() for x in results]

    return outcome(fused=True), outcome(fused=False)


_CHECK = verification.KernelCheck("the memory update", _trial)
