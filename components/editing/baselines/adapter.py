"""LoRA (arXiv 2106.09685) on attention and FFN, by hooks that leave the model's weights alone."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from retentia.components.models.delta import Delta
from retentia.components.models.layout import Layout


class Adapter:
    """h = W x + B A x for each projection of `layers`. A starts as nn.Linear does, and B at 0."""

    def __init__(self, layout: Layout, layers: range, rank: int) -> None:
        self._products = {
            f"{layer}.{name}": (projection.module, _Product(projection.weight, rank))
            for layer in layers
            for name, projection in layout.projections(layer).items()
        }

    def parameters(self) -> list[nn.Parameter]:
        return [x for _, product in self._products.values() for x in product.parameters()]

    @contextmanager
    def attached(self) -> Iterator[None]:
        """Within the block, the model is the student."""
        with ExitStack() as hooks:
            for module, product in self._products.values():
                hooks.enter_context(module.register_forward_hook(product.add))
            yield

    def delta(self) -> Delta:
        return {
            f"{name}.{part}": factor.detach().cpu().clone()
            for name, (_, product) in self._products.items()
            for part, factor in product.named_parameters()
        }


class _Product(nn.Module):
    def __init__(self, weight: Tensor, rank: int) -> None:
        super().__init__()
        outputs, inputs = weight.shape
        # Drawn on the CPU, so that a seed gives the same start on every device.
        right = torch.empty(rank, inputs).uniform_(-(inputs**-0.5), inputs**-0.5)
        self.left = nn.Parameter(torch.zeros(outputs, rank, device=weight.device))  # B
        self.right = nn.Parameter(right.to(weight.device))  # A

    def add(self, module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        return output + linear(linear(inputs[0].float(), self.right), self.left).to(output.dtype)
