"""The stage `diagnose.paths`."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from retentia.orchestration import Context, stage

_LARGEST = (
    "forward_gain", "backward_gain", "output_rms", "row_sum_error", "column_sum_error",
    "gate_gradient_ratio",
)  # fmt: skip


@stage(gpu="auto", on_demand=("corpus",))
def paths(
    ctx: Context,
    model: Path,
    corpus: Path,
    *,
    batch: Annotated[int, Field(ge=1)] = 8,
    length: Annotated[int, Field(ge=1)] = 128,
) -> None:
    """Measure a residual scheme's path coefficients, gains and signal sizes on held-out text.

    It logs the largest weight of one sublayer's output in a later input, the largest row and column
    sums of the product of M, how far M's own sums are from 1, the largest output, and the gradient
    that reaches X through the gates over that through M. The samples hold these for each sublayer.

    Args:
        model: The output of train.language_model.
        corpus: What it was trained on.
        batch: How many sequences are read, in one pass.
        length: Tokens in each.
    """
    from retentia.components.backbone.diagnostics import measure_paths
    from retentia.components.training.language_model import Sequences, load_with_corpus

    device = "cpu" if ctx.device == "mps" else ctx.device  # which has no float64
    decoder, text = load_with_corpus(model, corpus, ctx.fetch, device)
    tokens = next(Sequences(text, length, batch, 0).held_out(batch * length, batch))
    found = measure_paths(decoder.requires_grad_(False), tokens.to(device))
    ctx.log({"path_coefficient": found.coefficients.max()})
    ctx.log({name: max(row[name] for row in found.sublayers) for name in _LARGEST})
    ctx.log_samples(
        {"sublayer": index, **row, "path_coefficients": found.coefficients[index, :index].tolist()}
        for index, row in enumerate(found.sublayers)
    )
