"""The stage `diagnose.gradient_spread`."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from retentia.orchestration import Context, stage


@stage
def gradient_spread(
    ctx: Context, model: Path, *, window: Annotated[int, Field(ge=2)] | None = None
) -> None:
    """Find the largest rolling standard deviation of the gradient norm after the warm-up.

    Args:
        model: The output of a training stage.
        window: In steps. By default a tenth of them, and at most the paper's 1,000.
    """
    from retentia.components.backbone.diagnostics import rolling_spread

    producer = ctx.producer(model)
    if not {"grad_norm", "lr"} <= producer.curves.keys():
        raise ValueError(f"{producer.title} logs no `grad_norm` and `lr`. Name a training stage.")
    norms, rates = producer.curves["grad_norm"], producer.curves["lr"]
    warmup = max(sorted(rates), key=rates.__getitem__) - 1  # the steps before the peak rate
    if (following := len(norms) - warmup) < 2:
        ctx.note("Training ended with its warm-up, so there is no spread to measure.")
        return
    window = window or min(1000, following, max(2, len(norms) // 10))
    spread = rolling_spread(norms, window, warmup)
    largest = max(norm for step, norm in norms.items() if step > warmup)
    ctx.log({"largest_spread": max(spread.values()), "largest_norm": largest})
    for step, value in spread.items():
        ctx.log({"spread": value}, step)
