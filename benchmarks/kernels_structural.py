"""Time and peak memory of the Structural branch, beside the plain form and beside separate writes.

    python benchmarks/kernels_structural.py
    python benchmarks/kernels_structural.py --shape 4096 5120 8 --writes 5 50

A step is one forward and one backward pass through one layer's branch, with weights in float32.
Ratios are the first form's figure over the row's, from the same run, so above 1 is better.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from measuring import Step, argument_parser, device_and_dtype, print_table
from torch import Tensor
from torch.nn.functional import linear, silu

from retentia.kernels.runtime.verification import triton_runs_on
from retentia.kernels.structural.dispatch import structural_branch

# tokens, width, channels of one write
CPU_SHAPES = [(256, 576, 1), (256, 576, 8), (1024, 2048, 8)]
GPU_SHAPES = [(256, 576, 8), (256, 5120, 8), (4096, 5120, 1), (4096, 5120, 8)]

Branch = Callable[..., Tensor]
Write = Sequence[Tensor]  # G, U and D


def plain_branch(x: Tensor, residual: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
    """The branch as usually written."""
    channels = silu(linear(x, gate.to(x.dtype))) * linear(x, up.to(x.dtype))
    return residual + linear(channels, down.to(x.dtype))


def make_steps(
    shape: Sequence[int], device: torch.device, dtype: torch.dtype, compiled: bool, frozen: int
) -> dict[str, Step]:
    """One write in training, behind `frozen` earlier ones."""
    tokens, width, channels = shape
    torch.manual_seed(0)
    x, residual, grad_output = torch.randn(3, tokens, width, device=device).to(dtype)

    def draw() -> Write:
        sizes = (channels, width), (channels, width), (width, channels)
        return [torch.randn(size, device=device) / size[1] ** 0.5 for size in sizes]

    trained = [weight.requires_grad_() for weight in draw()]
    separate, joined = [draw() for _ in range(frozen)], []
    if frozen:
        gates, ups, downs = zip(*separate, strict=True)
        joined = [(torch.cat(gates), torch.cat(ups), torch.cat(downs, dim=1))]
    leaves = [x.requires_grad_(), *trained]

    def step(branch: Branch, earlier: Sequence[Write]) -> tuple[Tensor, ...]:
        output = residual
        for write in (*earlier, trained):
            output = branch(x, output, *write)
        return output.detach(), *torch.autograd.grad(output, leaves, grad_output)

    branches: dict[str, Branch] = {"plain": plain_branch}
    if compiled:
        branches["torch.compile"] = torch.compile(plain_branch, dynamic=False)
    for backend in ["pytorch", "triton"] if triton_runs_on(device) else ["pytorch"]:
        branches[backend] = partial(structural_branch, activation="silu", backend=backend)
    if not frozen:
        return {name: partial(step, branch, []) for name, branch in branches.items()}
    return {"plain, separate": partial(step, plain_branch, separate)} | {
        f"{name}, joined": partial(step, branch, joined) for name, branch in branches.items()
    }


def main() -> None:
    parser = argument_parser(__doc__, "Ndk")
    parser.add_argument(
        "--writes", type=int, nargs="+", default=[0, 5, 50], help="numbers of frozen writes"
    )
    options = parser.parse_args()
    device, dtype = device_and_dtype(options)
    cases = (
        (f"{list(shape)}, {frozen}", make_steps(shape, device, dtype, options.compile, frozen))
        for shape in options.shape or (GPU_SHAPES if device.type == "cuda" else CPU_SHAPES)
        for frozen in options.writes
    )
    print_table("N, d, k; frozen writes", cases, options)


if __name__ == "__main__":
    main()
