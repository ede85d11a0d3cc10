"""The once-only check of a kernel, with a CPU standing in for the GPU."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from retentia.kernels.runtime import verification
from retentia.kernels.runtime.verification import KernelCheck, KernelFallbackWarning

CPU = torch.device("cpu")
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def on_a_gpu(monkeypatch):
    monkeypatch.setattr(verification, "triton_runs_on", lambda device: True)


def square_trial(device, dtype, error):
    """The gradient of x @ x.T from autograd, off by the factor 1 + error, and its closed form."""
    x = torch.tensor([[1.001, 2.003]], device=device, dtype=dtype, requires_grad=True)
    square = x @ x.T
    assert square.dtype == dtype
    return [torch.autograd.grad(square, x)[0] * (1 + error)], [2 * x]


def test_a_cpu_is_never_tried():
    assert not KernelCheck("squares", square_trial).passes(CPU, torch.float32, 0.0)


def test_each_dtype_and_variant_is_tried_once(on_a_gpu):
    tried = []

    def trial(device, dtype, variant):
        tried.append((dtype, variant))
        return square_trial(device, dtype, variant)

    check = KernelCheck("squares", trial)
    keys = [(torch.float32, 0.0), (torch.float32, 1e-6), (torch.bfloat16, 0.0)]
    assert all(check.passes(CPU, *key) for key in keys * 2)
    assert not check.passes(CPU, torch.float64, 0.0)
    assert tried == keys


@pytest.mark.parametrize("error", [0.02, float("nan")])
def test_a_disagreement_warns_once_and_spares_other_variants(on_a_gpu, error):
    check = KernelCheck("squares", square_trial)
    with pytest.warns(KernelFallbackWarning, match="squares failed its check on cpu"):
        assert not check.passes(CPU, torch.float32, error)
    assert not check.passes(CPU, torch.float32, error)
    assert check.passes(CPU, torch.float32, 0.0)


def test_running_out_of_memory_is_not_held_against_the_kernel(on_a_gpu):
    failures = [torch.OutOfMemoryError("full")]

    def trial(*arguments):
        if failures:
            raise failures.pop()
        return square_trial(*arguments)

    check = KernelCheck("squares", trial)
    with pytest.raises(torch.OutOfMemoryError):
        check.passes(CPU, torch.float32, 0.0)
    assert check.passes(CPU, torch.float32, 0.0)


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_the_callers_mode_does_not_reach_the_trial(on_a_gpu, mode):
    with mode():
        assert KernelCheck("squares", square_trial).passes(CPU, torch.float32, 0.0)


def test_a_check_inside_an_activation_checkpoint_leaves_it_intact(on_a_gpu):
    check = KernelCheck("squares", square_trial)

    def layer(x):
        assert check.passes(CPU, torch.float32, 0.0)
        return x.sin()

    x = torch.zeros(3, requires_grad=True)
    checkpoint(layer, x, use_reentrant=False).sum().backward()
    assert x.grad.tolist() == [1, 1, 1]
