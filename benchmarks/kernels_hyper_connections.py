"""Memory traffic of the hyper-connection kernels, and the time of the connections alone.

    python benchmarks/kernels_hyper_connections.py
    python benchmarks/kernels_hyper_connections.py --only time --shape 8192 6144

Traffic is counted under Triton's interpreter, on any machine. Times are taken on a GPU, or with
`--only time` on a CPU. A step is one forward and one backward pass through four sublayers that
only scale their input. Ratios are the scheme's reference over the row, from the same run, so above
1 is better.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch
from measuring import Step, argument_parser, device_and_dtype, print_table
from torch import Tensor

from retentia.kernels.hyper_connections.dispatch import grouped_connection, mixed_connection
from retentia.kernels.hyper_connections.reference import (
    GateWeights,
    reference_group,
    reference_mixed,
)
from retentia.kernels.hyper_connections.tiling import Group
from retentia.kernels.runtime.verification import triton_runs_on

# tokens, width
CPU_SHAPES = [(256, 1024)]
GPU_SHAPES = [(8192, 1024), (8192, 6144)]
STREAMS, DEPTH, ROUNDS, EPS = 4, 4, 20, 1e-6
SCHEMES = {"SimpleHC": (DEPTH, 0), "identityHC": (1, 0), "mHC": (1, ROUNDS)}  # K, Sinkhorn's rounds


def sublayer(read: Tensor) -> Tensor:
    return read / 8


def connect(state: Tensor, weights: GateWeights, group: Group, backend: str | None) -> Tensor:
    """Without a backend, by the reference."""
    sublayers = [sublayer] * group.sublayers
    if backend and group.mixed:
        return mixed_connection(state, sublayer, weights, rounds=ROUNDS, backend=backend)
    if backend:
        return grouped_connection(state, sublayers, weights, backend=backend)
    if group.mixed:
        return reference_mixed(state, sublayer, weights, ROUNDS, "columns", EPS)
    return reference_group(state, sublayers, weights, True, EPS)


def make_steps(
    shape: Sequence[int], device: torch.device, dtype: torch.dtype, compiled: bool, scheme: str
) -> dict[str, Step]:
    """Weights are in float32."""
    (tokens, width), (sublayers, rounds) = shape, SCHEMES[scheme]
    group = Group(STREAMS, sublayers, width, rounds)
    torch.manual_seed(0)
    entry, grad_exit = torch.randn(2, tokens, STREAMS, width, device=device).to(dtype)

    def draw() -> GateWeights:
        phi = 0.006 * torch.randn(group.logits, STREAMS * width, device=device)
        scale, bias = phi.new_full([group.logits], 0.01), phi.new_zeros(group.logits)
        return GateWeights(*(each.requires_grad_() for each in (phi, scale, bias)))

    stack = [draw() for _ in range(DEPTH // sublayers)]
    leaves = [entry.requires_grad_(), *(each for weights in stack for each in weights)]

    def step(form: Callable[..., Tensor], backend: str | None) -> tuple[Tensor, ...]:
        state = entry
        for weights in stack:
            state = form(state, weights, group, backend)
        return state.detach(), *torch.autograd.grad(state, leaves, grad_exit)

    steps = {"reference": partial(step, connect, None)}
    if compiled:
        steps["torch.compile"] = partial(step, torch.compile(connect, dynamic=False), None)
    for backend in ["pytorch", "triton"] if triton_runs_on(device) else ["pytorch"]:
        steps[backend] = partial(step, connect, backend)
    return steps


def print_traffic() -> None:
    """In a process of its own, since Triton reads TRITON_INTERPRET when it is imported."""
    if find_spec("triton") is None:
        print("Triton is not installed, so traffic is not counted.")
        return
    script = Path(__file__).with_name("hyper_connection_traffic.py")
    subprocess.run([sys.executable, script], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)
    print()


def main() -> None:
    parser = argument_parser(__doc__, "TC")
    parser.add_argument("--only", choices=["traffic", "time"])
    options = parser.parse_args()
    device, dtype = device_and_dtype(options)
    on_gpu = device.type == "cuda"
    if options.only != "time":
        print_traffic()
    if options.only == "time" or (on_gpu and options.only is None):
        cases = (
            (f"{list(shape)}, {scheme}", make_steps(shape, device, dtype, options.compile, scheme))
            for shape in options.shape or (GPU_SHAPES if on_gpu else CPU_SHAPES)
            for scheme in SCHEMES
        )
        print_table("T, C; scheme", cases, options)


if __name__ == "__main__":
    main()
