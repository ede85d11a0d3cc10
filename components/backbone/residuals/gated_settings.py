"""The settings of mHC, identityHC and SimpleHC, which differ only in their defaults."""

from dataclasses import dataclass
from typing import Literal

from retentia.components.naming import Count, Settings

# full: from the whole state. stream: from each stream alone. fixed: read 1/n, or write 1.
GateKind = Literal["full", "stream", "fixed"]
MixKind = Literal["identity", "sinkhorn", "free"]


@dataclass(frozen=True)
class SimpleHCSettings(Settings):
    """SimpleHC (arXiv 2611.05984).

    Args:
        streams: n, the number of residual streams.
        group: K, the sublayers that take their gates from one state.
        read: The read gates come from the `full` state, or from each `stream` alone. `fixed` reads
            1/n.
        write: The same for the write gates. `fixed` writes 1.
        mix: The matrix that mixes the streams. `free` has no constraint.
        reuse_gates: One read gate and one write gate for a whole group.
        corrections: A sublayer sees the outputs of earlier ones in its group.
        rounds: Sinkhorn's iterations.
        last_axis: The axis that Sinkhorn normalises last, which alone sums to 1 exactly.
    """

    streams: Count = 4
    group: Count = 4
    read: GateKind = "full"
    write: GateKind = "full"
    mix: MixKind = "identity"
    reuse_gates: bool = False
    corrections: bool = True
    rounds: Count = 20
    last_axis: Literal["columns", "rows"] = "columns"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.group > 1 and self.mix != "identity":
            raise ValueError(
                f"Streams cannot be mixed within a `group` of {self.group}. "
                "Use `group: 1` or `mix: identity`."
            )
        if self.group == 1 and (self.reuse_gates or not self.corrections):
            raise ValueError("`reuse_gates` and `corrections` change nothing in a `group` of 1.")


@dataclass(frozen=True)
class IdentityHCSettings(SimpleHCSettings):
    """identityHC (arXiv 2611.05984): mHC whose streams are not mixed."""

    group: Count = 1


@dataclass(frozen=True)
class MHCSettings(IdentityHCSettings):
    """Manifold-constrained hyper-connections (arXiv 2512.24880)."""

    mix: MixKind = "sinkhorn"
