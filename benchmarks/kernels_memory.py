"""Time and peak memory of the chunked memory update, beside the token loop.

    python benchmarks/kernels_memory.py
    python benchmarks/kernels_memory.py --shape 16 16384 128 128 --rule delta --no-loop

A step is one forward and one backward pass over N sequences of T tokens, with queries. The rule
"delta" has erasure alone, and "full" has retention and momentum too. Ratios are the first form's
figure over the row's, from the same run, so above 1 is better.
"""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec

import torch
from measuring import Step, argument_parser, device_and_dtype, print_table
from torch import Tensor
from torch.nn.functional import logsigmoid, normalize

from retentia.kernels.memory.chunked import chunked_update
from retentia.kernels.memory.dispatch import memory_update
from retentia.kernels.memory.reference import Updated, Writes, reference_update
from retentia.kernels.runtime.verification import triton_runs_on

# sequences, tokens, dk, dv
CPU_SHAPES = [(8, 64, 32, 64), (4, 512, 64, 64)]
GPU_SHAPES = [(192, 64, 64, 128), (16, 2048, 64, 64), (8, 2048, 128, 128)]
RULES = ["delta", "full"]


def make_steps(
    shape: Sequence[int],
    device: torch.device,
    dtype: torch.dtype,
    compiled: bool,
    rule: str,
    chunk: int = 64,
    loop: bool = True,
) -> dict[str, Step]:
    sequences, tokens, key_size, value_size = shape
    torch.manual_seed(0)

    def draw(*size: int) -> Tensor:
        return torch.randn(sequences, *size, device=device)

    keys, queries = (normalize(draw(tokens, key_size), dim=-1).to(dtype) for _ in range(2))
    values, beta = draw(tokens, value_size).to(dtype), draw(tokens).sigmoid().to(dtype)
    state, momentum, gates = draw(value_size, key_size), None, [None, None]
    if rule == "full":
        momentum = draw(value_size, key_size)
        gates = [logsigmoid(draw(tokens) + bias) for bias in (5, 2)]
    inputs = (keys, queries, values, beta, state, momentum, *gates)
    leaves = [x.requires_grad_() for x in inputs if x is not None]
    seeds = draw(tokens, value_size), draw(value_size, key_size)

    def ours(update: Callable[..., Updated]) -> Sequence[Tensor]:
        writes = Writes(keys, beta[..., None] * values, gates[0], beta, gates[1])
        return update(writes, state, momentum, queries=queries, read="after")[:2]

    def token_loop(writes: Writes, *matrices: Tensor, queries: Tensor, read: str) -> Updated:
        writes = Writes(*(None if x is None else x.float() for x in writes))
        return reference_update(writes, *matrices, queries.float(), read)

    def compiled_chunks(writes: Writes, *matrices: Tensor, queries: Tensor, read: str) -> Updated:
        """One chunk is compiled: a graph of all of them would take minutes."""
        reads, writes = [], Writes(*(None if x is None else x.float() for x in writes))
        for own, asked in zip(writes.split(chunk), queries.float().split(chunk, -2), strict=True):
            rows, *matrices = one_chunk(own, *matrices, asked, read, chunk)
            reads.append(rows)
        return Updated(torch.cat(reads, -2), *matrices)

    def peer() -> Sequence[Tensor]:
        """It takes [batch, T, heads, d], and a state of [batch, heads, dk, dv]."""
        from fla.ops.delta_rule import chunk_delta_rule

        reads, final = chunk_delta_rule(
            *(x[:, :, None] for x in (queries, keys, values, beta)),
            scale=1.0,
            initial_state=state.mT[:, None].contiguous(),
            output_final_state=True,
        )
        return reads[:, :, 0].float(), final[:, 0].mT

    def step(form: Callable[[], Sequence[Tensor]]) -> tuple[Tensor, ...]:
        results = form()
        return *(x.detach() for x in results), *torch.autograd.grad(results, leaves, seeds)

    forms = {"token loop": partial(ours, token_loop)} if loop else {}
    forms["chunked"] = partial(ours, partial(memory_update, chunk=chunk, backend="pytorch"))
    if compiled:
        one_chunk = torch.compile(chunked_update, dynamic=False)
        forms["torch.compile"] = partial(ours, compiled_chunks)
    if triton_runs_on(device):
        forms["triton"] = partial(ours, partial(memory_update, backend="triton"))
        if rule == "delta" and dtype != torch.float32 and find_spec("fla"):  # it refuses float32
            forms["flash-linear-attention"] = peer
    return {name: partial(step, form) for name, form in forms.items()}


def main() -> None:
    parser = argument_parser(__doc__, ("N", "T", "dk", "dv"))
    parser.add_argument("--rule", choices=RULES, nargs="+", default=RULES)
    parser.add_argument("--chunk", type=int, default=32, help="of the chunked form in PyTorch")
    parser.add_argument("--no-loop", action="store_true", help="which keeps a state per token")
    options = parser.parse_args()
    device, dtype = device_and_dtype(options)
    make = partial(make_steps, chunk=options.chunk, loop=not options.no_loop)
    cases = (
        (f"{list(shape)}, {rule}", make(shape, device, dtype, options.compile, rule))
        for shape in options.shape or (GPU_SHAPES if device.type == "cuda" else CPU_SHAPES)
        for rule in options.rule
    )
    print_table("N, T, dk, dv; rule", cases, options)


if __name__ == "__main__":
    main()
