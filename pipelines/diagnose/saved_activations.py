"""The stage `diagnose.saved_activations`."""

from typing import Annotated

from pydantic import Field

from retentia.orchestration import Context, stage
from retentia.pipelines.backbone import ResidualChoice

Count = Annotated[int, Field(ge=1)]


@stage(gpu="auto")
def saved_activations(
    ctx: Context,
    *,
    residual: ResidualChoice,
    width: Count = 2048,
    layers: Count = 8,
    tokens: Count = 8192,
) -> None:
    """Count what a residual scheme keeps for the backward pass, in bfloat16. It is not peak memory.

    It counts through autograd's hooks. Each storage counts once, and weights and the sublayers'
    internals do not count.

    Args:
        residual: A name, or {name, options}.
        width: C. The sizes default to those of the paper's count.
        layers: Each has two sublayers.
        tokens: In a batch. A few are measured, since every token costs the same.
    """
    from retentia.components.backbone.diagnostics import bytes_per_token

    per_token = bytes_per_token(residual.chosen(), width, layers, ctx.device)
    ctx.log({"mib": per_token * tokens / 2**20, "widths_per_token": per_token / (2 * width)})
