"""Trust a Triton kernel only after it has matched its reference on the device at hand."""

import functools
import importlib
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

import torch
from torch import Tensor

Variant = TypeVar("Variant", bound=Hashable)

# The largest error allowed, as a share of a result's largest entry. It has to tell a wrong
# kernel from rounding, including that of TF32 where the user has turned it on.
TOLERANCES = {torch.float32: 5e-3, torch.float16: 1e-2, torch.bfloat16: 4e-2}


class KernelFallbackWarning(RuntimeWarning):
    """A Triton kernel failed its check, and PyTorch takes its place."""


def triton_runs_on(device: torch.device) -> bool:
    """Whether `device` is a GPU (ROCm is also "cuda") and Triton is installed."""
    return device.type == "cuda" and _triton_is_importable()


@functools.cache
def _triton_is_importable() -> bool:
    try:
        importlib.import_module("triton")
    except ImportError:
        return False
    return True


class KernelCheck(Generic[Variant]):
    """Compares a kernel with its reference once per device, dtype and variant.

    A variant holds whatever else makes Triton compile the kernel anew. `trial` runs the kernel
    and the reference on one small input, and returns the values and gradients of each. It should
    import the kernel itself, and draw from a random generator of its own.
    """

    def __init__(
        self,
        name: str,
        trial: Callable[
            [torch.device, torch.dtype, Variant], tuple[Sequence[Tensor], Sequence[Tensor]]
        ],
    ) -> None:
        self._name = name
        self._trial = trial
        self._verdicts: dict[tuple[torch.device, torch.dtype, Variant], bool] = {}

    def passes(self, device: torch.device, dtype: torch.dtype, variant: Variant) -> bool:
        """Whether to use the kernel. Warns, once, where it should work and does not."""
        if dtype not in TOLERANCES or not triton_runs_on(device):
            return False
        key = (device, dtype, variant)
        if key not in self._verdicts:
            try:
                self._compare(*key)
            except torch.OutOfMemoryError:
                raise  # says nothing about the kernel
            except Exception as error:  # compilers and drivers raise all sorts
                self._verdicts[key] = False
                warnings.warn(
                    f"The Triton kernel for {self._name} failed its check on {device} in {dtype}, "
                    f"so PyTorch is used instead. {type(error).__name__}: {error}",
                    KernelFallbackWarning,
                    stacklevel=2,
                )
            else:
                self._verdicts[key] = True
        return self._verdicts[key]

    def _compare(self, device: torch.device, dtype: torch.dtype, variant: Variant) -> None:
        # The caller may be in inference mode, under autocast or inside an activation checkpoint,
        # whose hooks would count the trial's saved tensors as the model's.
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast(device.type, enabled=False),
            torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor),
        ):
            results, references = self._trial(device, dtype, variant)
            for result, reference in zip(results, references, strict=True):
                allowed = TOLERANCES[dtype] * reference.abs().max().item()
                torch.testing.assert_close(result.float(), reference.float(), rtol=0, atol=allowed)
