"""Time of a frozen linear layer in float32 on a CPU, through oneDNN beside PyTorch's default.

python benchmarks/products.py
"""

from functools import partial

import torch
from measuring import describe, median_seconds
from torch import Tensor, nn

from retentia.components.models.quick_linear import QuickLinear

CPU = torch.device("cpu")
LAYERS = 30  # so that the weights do not stay in the cache


def through(layers: list[nn.Linear], x: Tensor) -> tuple[Tensor, ...]:
    return tuple(layer(x) for layer in layers)


@torch.no_grad()
def main() -> None:
    kinds = {"default": nn.Linear, "oneDNN": QuickLinear}
    stacks = {name: [kind(576, 1536) for _ in range(LAYERS)] for name, kind in kinds.items()}
    print(
        f"{describe(CPU)}\n\n| Tokens | Default, ms | oneDNN, ms | Speed ratio |\n{'| --- ' * 4}|"
    )
    for tokens in (1, 16, 64, 768):
        x = torch.randn(tokens, 576)
        steps = {name: partial(through, layers, x) for name, layers in stacks.items()}
        plain, quick = median_seconds(steps, CPU, 7).values()
        print(f"| {tokens} | {plain * 1e3:.1f} | {quick * 1e3:.1f} | {plain / quick:.2f} |")


if __name__ == "__main__":
    main()
