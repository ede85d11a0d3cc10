"""How an associative memory is shaped and written. Importing this does not import torch."""

from dataclasses import dataclass
from typing import Annotated, Literal

from retentia.components.backbone.mixers.head_settings import HeadSettings
from retentia.components.naming import Bounds, Count, Weight

# hebbian: descends −⟨M(k), v⟩. delta: descends |M(k) − v|²/2. dgd: also erases along its input.
Rule = Literal["hebbian", "delta", "dgd"]
# A query meets the weights as they stood at its chunk's start, before its token, or after it.
Moment = Literal["chunk", "token", "written"]


@dataclass(frozen=True)
class MemorySettings(HeadSettings):
    """An associative memory that learns in context.

    Args:
        form: `mlp` is M(z) = z + A SiLU(B z), and `matrix` is W z.
        expansion: The MLP's hidden size, in head sizes.
        rule: `hebbian` descends −⟨M(k), v⟩ and `delta` the squared error. `dgd` also erases along
            its input.
        chunk: Errors are taken at the weights of a chunk's start, so its length changes the
            function.
        read: A query meets the weights of its `chunk`'s start, those before its own `token`, or
            those after that is `written`.
        step: `proximal` is γ = η/(1 + η‖u‖²), and `literal` η/max(1, ‖u‖²).
        clip: Cut an error that is longer than 1 to that length.
        anchor: What retention and erasure lead back to: the initial weights, or zero.
        momentum: μ. 0 leaves momentum out.
        decay: Whether α may be below 1.
        eta_max: The largest η.
        eta_bias: η starts near `eta_max` times the sigmoid of this.
        alpha_bias: α starts near the sigmoid of this.
    """

    form: Literal["mlp", "matrix"] = "mlp"
    expansion: Count = 2
    rule: Rule = "dgd"
    chunk: Count = 64
    read: Moment = "chunk"
    step: Literal["proximal", "literal"] = "proximal"
    clip: bool = True
    anchor: Literal["init", "zero"] = "init"
    momentum: Annotated[float, Bounds("a share from 0 to below 1", ge=0, lt=1)] = 0.9
    decay: bool = True
    eta_max: Weight = 1.0
    eta_bias: float = -4.0
    alpha_bias: float = 7.0
