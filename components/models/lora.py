"""LoRA (arXiv 2106.09685): trainable products W' = W + B A, which leave the weights W alone."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from retentia.components.models.ffn import Matrix, Projection
from retentia.components.models.layout import Layout


class LoRA(nn.Module):
    """r·(in + out) parameters for each matrix, and for each expert. B starts at zero.

    The product is multiplied by `scale`, which is the paper's α / r.
    """

    def __init__(
        self, matrices: Mapping[str, Matrix | Projection], rank: int, scale: float = 1.0
    ) -> None:
        super().__init__()
        self.scale = scale
        self.left = nn.ParameterDict()  # B: [..., out, r]
        self.right = nn.ParameterDict()  # A: [..., r, in]
        for name, matrix in matrices.items():
            experts, (outputs, inputs) = matrix.weight.shape[:-2], matrix.weight.shape[-2:]
            start = nn.Linear(inputs, experts.numel() * rank, bias=False).weight.detach()
            self.left[name] = nn.Parameter(torch.zeros(*experts, outputs, rank))
            self.right[name] = nn.Parameter(start.view(*experts, rank, inputs))

    @contextmanager
    def attached(self, projections: Mapping[str, Projection]) -> Iterator[None]:
        """Within the block, each projection adds B A x to its output."""
        with ExitStack() as hooks:
            for name in self.left:
                module = projections[name].module
                hooks.enter_context(module.register_forward_hook(partial(self._add, name)))
            yield

    def delta(self) -> dict[str, Tensor]:
        products = {name: self.factors(name) for name in self.left}
        left = {f"{name}.left": x for name, (x, _) in products.items()}
        return left | {f"{name}.right": x for name, (_, x) in products.items()}

    def factors(self, name: str) -> tuple[Tensor, Tensor]:
        """B, with the scale in it, and A."""
        return self.scale * self.left[name], self.right[name]

    def _add(self, name: str, _: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        return output + low_rank_product(*self.factors(name), inputs[0])


class Adapter(nn.ModuleList):
    """LoRA on every projection of some layers. A seed gives the same start on every device."""

    def __init__(self, layout: Layout, layers: range, rank: int) -> None:
        projections = {layer: layout.projections(layer) for layer in layers}
        products = [LoRA(own, rank) for own in projections.values()]
        super().__init__(products)
        self._layers = list(zip(projections.items(), products, strict=True))
        self.to(layout.head.weight.device)

    @contextmanager
    def attached(self) -> Iterator[None]:
        """Within the block, the model computes with the products."""
        with ExitStack() as hooks:
            for (_, projections), products in self._layers:
                hooks.enter_context(products.attached(projections))
            yield

    def delta(self) -> dict[str, Tensor]:
        return {
            f"{layer}.{name}": factor.detach().cpu()
            for (layer, _), products in self._layers
            for name, factor in products.delta().items()
        }


def low_rank_product(left: Tensor, right: Tensor, x: Tensor) -> Tensor:
    """B A x, in the number format and on the device of x."""
    return linear(linear(x, right.to(x)), left.to(x))
