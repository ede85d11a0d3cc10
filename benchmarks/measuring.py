"""Times several forms of one computation side by side, and prints them as a table."""

import argparse
import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # quiets the memory profiler

Step = Callable[[], tuple[Tensor, ...]]  # a forward and a backward pass: results and gradients


class Figures(NamedTuple):
    """Of one form. Ratios are the first form's figure over this one's, so above 1 is better."""

    ms: float
    speed_ratio: float
    peak_mib: float
    memory_ratio: float


def measure(steps: dict[str, Step], device: torch.device, repeats: int) -> dict[str, Figures]:
    """For steps that have run once, so that nothing is left to compile."""
    seconds = median_seconds(steps, device, repeats)
    peaks = {name: peak_bytes(step, device) for name, step in steps.items()}
    first = next(iter(steps))
    return {
        x: Figures(
            seconds[x] * 1e3, seconds[first] / seconds[x], peaks[x] / 2**20, peaks[first] / peaks[x]
        )
        for x in steps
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
    shares = [((one - other).abs().max() / other.abs().max()).float() for one, other in pairs]
    return torch.stack(shares).max().item()  # unlike Python's max, it keeps a NaN


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.machine()}, threads: {torch.get_num_threads()}"


def argument_parser(description: str | None, axes: Sequence[str]) -> argparse.ArgumentParser:
    """With the options that all kernels' benchmarks take."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    on_gpu = torch.cuda.is_available()
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if on_gpu else "cpu")
    parser.add_argument("--dtype", choices=["float32", "float16", "bfloat16"])
    parser.add_argument("--shape", type=int, nargs=len(axes), action="append", metavar=tuple(axes))
    parser.add_argument("--compile", action="store_true", help="add a form under torch.compile")
    parser.add_argument("--repeats", type=int, default=7)
    return parser


def device_and_dtype(options: argparse.Namespace) -> tuple[torch.device, torch.dtype]:
    default = "bfloat16" if options.device == "cuda" else "float32"
    return torch.device(options.device), getattr(torch, options.dtype or default)


def print_table(
    heading: str, cases: Iterable[tuple[str, dict[str, Step]]], options: argparse.Namespace
) -> None:
    """A row for each form of each case. The difference is from the case's first form."""
    device, dtype = device_and_dtype(options)
    print(f"{describe(device)}; torch {torch.__version__}; {dtype}\n")
    print(f"| {heading} | Form | ms | Speed ratio | Peak MiB | Memory ratio | Difference |")
    print("| --- " * 7 + "|")
    for case, steps in cases:
        expected = next(iter(steps.values()))()
        differences = {name: largest_difference(step(), expected) for name, step in steps.items()}
        for name, x in measure(steps, device, options.repeats).items():
            print(
                f"| {case} | {name} | {x.ms:.2f} | {x.speed_ratio:.2f} | {x.peak_mib:.1f} "
                f"| {x.memory_ratio:.1f} | {differences[name]:.0e} |",
                flush=True,
            )
