"""Compile what a launcher launches, for a GPU that is not here.

Triton specialises a kernel on its arguments (alignment, strides of 1), and only then vectorises
and pipelines its loads. So the real launchers run, on meta tensors, and each launch becomes a
`triton.compile` for the given `GPUTarget`. This replaces Triton's driver: use `in_compiler`.
"""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from unittest import mock


@dataclass(frozen=True)
class Target:
    backend: str
    architecture: int | str
    warp_size: int
    shared_memory: int  # bytes that one block may use
    matrix_instruction: str


TARGETS = {
    "sm_80": Target("cuda", 80, 32, 163 * 1024, "mma.sync"),
    "sm_90": Target("cuda", 90, 32, 227 * 1024, "wgmma.mma_async"),
    "gfx942": Target("hip", "gfx942", 64, 64 * 1024, "v_mfma"),
}


@dataclass(frozen=True)
class Footprint:
    shared_memory: int  # bytes a block
    registers: int  # a thread
    spilled: int  # bytes a thread
    uses_matrix_units: bool


def compile_launches(target, launcher, *arguments):
    """The footprint of each kernel that `launcher(*arguments)` launches, by name."""
    import torch
    import triton
    from triton.backends.compiler import GPUTarget

    gpu = GPUTarget(target.backend, target.architecture, target.warp_size)
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: gpu,
            get_current_device=lambda: target,  # keys Triton's cache of compiled kernels
            get_current_stream=lambda device: None,
        )
    )
    compiled = {}
    run = triton.JITFunction.run

    def compile_only(kernel, *arguments, warmup, **keywords):
        binary = run(kernel, *arguments, warmup=True, **keywords)
        compiled[binary.name] = binary

    with (
        mock.patch.object(triton.JITFunction, "run", compile_only),
        mock.patch.object(torch.version, "hip", "any" if target.backend == "hip" else None),
    ):
        launcher(*arguments)
    return {name: _footprint(binary, target) for name, binary in compiled.items()}


def _footprint(binary, target):
    if target.backend == "hip":
        assembly = usage = binary.asm["amdgcn"]
        patterns = r"\.vgpr_count:\s+(\d+)", r"\.private_segment_fixed_size:\s+(\d+)"
    else:
        assembly, usage = binary.asm["ptx"], _resource_usage(binary.asm["cubin"])
        patterns = r"REG:(\d+)", r"STACK:(\d+)"
    registers, spilled = (int(re.search(pattern, usage)[1]) for pattern in patterns)
    return Footprint(
        binary.metadata.shared, registers, spilled, target.matrix_instruction in assembly
    )


def _resource_usage(cubin):
    import triton

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(cubin)
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", path]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
