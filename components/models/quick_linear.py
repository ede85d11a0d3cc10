"""Float32 products through oneDNN, where no gradient is recorded on a CPU.

PyTorch gives them to MKL, which takes twice as long on AMD's cores with AVX-512.
"""

import torch
from torch import Tensor, nn

_LEAST_WEIGHTS = 2**16  # oneDNN compiles for each shape, which a smaller product does not repay


class QuickLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        plain = x.is_cpu and x.dtype == self.weight.dtype == torch.float32 and x.numel()
        if not plain or torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"):
            return super().forward(x)
        return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "none", [], "")


def quicken(model: nn.Module) -> None:
    """Its weights, their names and its results stay as they are, up to rounding."""
    if torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512":
        for module in model.modules():
            if type(module) is nn.Linear and module.weight.numel() >= _LEAST_WEIGHTS:
                module.__class__ = QuickLinear
