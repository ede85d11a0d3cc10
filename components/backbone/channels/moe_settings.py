"""The settings of the mixture of experts."""

from dataclasses import dataclass
from typing import Any

from retentia.components.naming import check_positive


@dataclass(frozen=True)
class MixtureSettings:
    """A mixture of experts, balanced by a bias on the router.

    Args:
        experts: How many routed experts a layer has.
        active: How many of them a token goes to.
        shared: How many more every token goes to.
        width: The width of one expert. By default the model's.
        dense_layers: So many first layers have a dense FFN instead.
        balance: How far the balancing bias moves in a step.
    """

    experts: int = 8
    active: int = 2
    shared: int = 1
    width: int | None = None
    dense_layers: int = 0
    balance: float = 1e-3

    def __post_init__(self) -> None:
        check_positive(self, "experts", "active", "width")
        if self.active > self.experts:
            raise ValueError(f"{self.active} of {self.experts} experts cannot be `active`.")
        if min(self.shared, self.dense_layers, self.balance) < 0:
            raise ValueError("`shared`, `dense_layers` and `balance` must be 0 or more.")

    def describe(self, width: int, layers: int) -> dict[str, Any]:
        if self.dense_layers >= layers:
            raise ValueError(
                f"{self.dense_layers} `dense_layers` leave none of {layers} a mixture."
            )
        return {"moe_intermediate_size": self.width or width}  # edits widen it there
