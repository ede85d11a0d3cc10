"""Time and peak memory of the top-K distillation loss, beside the same loss on whole logits.

    python benchmarks/kernels_distillation.py
    python benchmarks/kernels_distillation.py --shape 4096 2048 128256 1024 --train-head

A step is one forward and one backward pass. Ratios are the whole-logits form's figure over the
row's, from the same run, so above 1 is better.
"""

# Never name a script here kernels.py: Transformers would import it as the `kernels` package.

import argparse
import os
import platform
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from pathlib import Path

import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

from retentia.kernels.distillation.dispatch import topk_distillation_loss
from retentia.kernels.runtime.verification import triton_runs_on

# tokens, width, vocabulary, K
CPU_SHAPES = [(64, 576, 49152, 32), (256, 576, 49152, 32), (1024, 576, 49152, 1024)]
GPU_SHAPES = [(256, 576, 49152, 32), (4096, 2048, 128256, 32), (4096, 5120, 152064, 1024)]
BASELINE = "whole logits"

Step = Callable[[], tuple[Tensor, ...]]


def whole_logits_loss(hidden: Tensor, weight: Tensor, indices: Tensor, teacher: Tensor) -> Tensor:
    """The loss as usually written. Leaner than the reference: its tail is one minus the top K."""
    student = (hidden @ weight.T).log_softmax(1, dtype=torch.float32).gather(1, indices)
    teacher_tail = (1 - teacher.exp().sum(1)).clamp(min=1e-9)
    student_tail = (1 - student.exp().sum(1)).clamp(min=1e-9)
    top = (teacher.exp() * (teacher - student)).sum(1)
    return top + teacher_tail * (teacher_tail / student_tail).log()


def make_steps(
    shape: tuple[int, ...], device: torch.device, dtype: torch.dtype, train_head: bool
) -> dict[str, Step]:
    tokens, width, vocabulary, top_k = shape
    torch.manual_seed(0)
    hidden = torch.randn(tokens, width, device=device, dtype=dtype, requires_grad=True)
    weight = torch.randn(vocabulary, width, device=device, dtype=dtype) * 2 / width**0.5
    leaves = [hidden, weight.requires_grad_()] if train_head else [hidden]
    # As in a real vocabulary, likely tokens crowd into the low ids.
    prior = -torch.arange(1, vocabulary + 1, device=device).log()
    teacher = (torch.randn(tokens, vocabulary, device=device) * 2 + prior).log_softmax(1)
    logprobs, indices = teacher.topk(top_k)

    def step(loss: Callable[..., Tensor]) -> tuple[Tensor, ...]:
        value = loss(hidden, weight, indices, logprobs)
        return value.detach(), *torch.autograd.grad(value.sum(), leaves)

    backends = ["chunked", "triton"] if triton_runs_on(device) else ["chunked"]
    losses = {name: partial(topk_distillation_loss, backend=name) for name in backends}
    return {
        name: partial(step, loss) for name, loss in {BASELINE: whole_logits_loss, **losses}.items()
    }


def median_seconds(steps: dict[str, Step], device: torch.device, repeats: int) -> dict[str, float]:
    """The forms take turns, so that a drifting machine treats them alike."""
    synchronize = torch.get_device_module(device).synchronize
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(repeats):
        for name, step in steps.items():
            synchronize()
            start = time.perf_counter()
            step()
            synchronize()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values) for name, values in times.items()}


def peak_bytes(step: Step, device: torch.device) -> int:
    """The most that the step has allocated at one time, its inputs aside."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return torch.cuda.max_memory_allocated() - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        step()
    events = sorted(profiler.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events if event.name() == "[memory]"))


def largest_difference(results: tuple[Tensor, ...], expected: tuple[Tensor, ...]) -> float:
    pairs = zip(results, expected, strict=True)
    return max(((one - other).abs().max() / other.abs().max()).item() for one, other in pairs)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.machine()}, threads: {torch.get_num_threads()}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    default_device = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=["cpu", "cuda"], default=default_device)
    parser.add_argument("--dtype", choices=["float32", "float16", "bfloat16"])
    parser.add_argument("--shape", type=int, nargs=4, action="append", metavar=tuple("NdVK"))
    parser.add_argument("--train-head", action="store_true", help="also the weight's gradient")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # quiets the memory profiler
    device, on_gpu = torch.device(options.device), options.device == "cuda"
    dtype = getattr(torch, options.dtype or ("bfloat16" if on_gpu else "float32"))

    head = "trained" if options.train_head else "frozen"
    print(f"{describe(device)}; torch {torch.__version__}; {dtype}; {head} head\n")
    print("| N, d, V, K | Form | ms | Speed ratio | Peak MiB | Memory ratio | Difference |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for shape in options.shape or (GPU_SHAPES if on_gpu else CPU_SHAPES):
        steps = make_steps(shape, device, dtype, options.train_head)
        results = {name: step() for name, step in steps.items()}  # also warms up and compiles
        seconds = median_seconds(steps, device, options.repeats)
        peaks = {name: peak_bytes(step, device) for name, step in steps.items()}
        for name in steps:
            print(
                f"| {', '.join(map(str, shape))} | {name} "
                f"| {seconds[name] * 1e3:.2f} | {seconds[BASELINE] / seconds[name]:.2f} "
                f"| {peaks[name] / 2**20:.1f} | {peaks[BASELINE] / peaks[name]:.1f} "
                f"| {largest_difference(results[name], results[BASELINE]):.0e} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
