"""The settings of the mixture of experts."""

from dataclasses import dataclass
from typing import Any

from retentia.components.naming import Count, CountOrZero, Settings, Weight


@dataclass(frozen=True)
class MixtureSettings(Settings):
    """A mixture of experts, balanced by a bias on the router.

    The router takes sigmoid scores, and renormalises them over the chosen experts. The bias only
    sways the choice, and moves against each expert's excess load (arXiv 2408.15664). Training logs
    `expert_load`, the busiest expert's tokens over the mean.

    Args:
        experts: How many routed experts a layer has.
        active: How many of them a token goes to.
        shared: How many more every token goes to.
        width: The width of one expert. By default the model's.
        dense_layers: So many first layers have a dense FFN instead.
        balance: How far the balancing bias moves in a step.
    """

    experts: Count = 8
    active: Count = 2
    shared: CountOrZero = 1
    width: Count | None = None
    dense_layers: CountOrZero = 0
    balance: Weight = 1e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.active > self.experts:
            raise ValueError(f"{self.active} of {self.experts} experts cannot be `active`.")

    def describe(self, width: int, layers: int) -> dict[str, Any]:
        if self.dense_layers >= layers:
            raise ValueError(
                f"{self.dense_layers} `dense_layers` leave none of {layers} a mixture."
            )
        return {"moe_intermediate_size": self.width or width}  # edits widen it there
