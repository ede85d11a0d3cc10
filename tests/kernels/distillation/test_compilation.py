"""The kernels compile at real sizes for GPUs that are not here. `pytest -rP` shows the report."""

import pytest
import torch

from tests.kernels.ahead_of_time import TARGETS, compile_launches
from tests.kernels.distillation.problems import launch_on_meta

# tokens, width, vocabulary, K, dtype, softcap, bias
HEADS = {
    "small": (200, 576, 49152, 32, torch.bfloat16, None, False),
    "large-capped-biased": (16384, 3584, 256000, 1024, torch.bfloat16, 30.0, True),
    "small-float32": (200, 576, 49152, 32, torch.float32, None, False),
}


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("name", TARGETS)
def test_the_kernels_compile_within_shared_memory(in_compiler, record_property, name, head):
    target = TARGETS[name]
    footprints = in_compiler(compile_launches, target, launch_on_meta, *HEADS[head])

    assert set(footprints) == {"buckets_kernel", "rest_gradient_kernel", "top_gradient_kernel"}
    for kernel, footprint in footprints.items():
        record_property(f"{kernel}.spilled_bytes", footprint.spilled)
        print(
            f"{name} {head} {kernel}: {footprint.shared_memory / 1024:g} KiB shared, "
            f"{footprint.registers} registers, {footprint.spilled} bytes spilled"
        )
        assert footprint.shared_memory <= target.shared_memory
    if torch.bfloat16 in HEADS[head]:
        assert footprints["buckets_kernel"].uses_matrix_units
        assert footprints["rest_gradient_kernel"].uses_matrix_units
