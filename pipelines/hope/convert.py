"""The stage `hope.convert`."""

from pathlib import Path
from typing import Any

from retentia.components.streaming.level_settings import ConversionSettings
from retentia.orchestration import Context, stage


def _check(**options: Any) -> None:
    ConversionSettings(**options)


@stage(settings=ConversionSettings, check=_check)
def convert(ctx: Context, model: Path, **options: Any) -> None:
    """Turn a model into Hope-Attention: its FFNs become CMS levels, which learn while it reads.

    Args:
        model: Any one model with dense FFNs: pretrained, trained here or edited.
        rate: Of a step on the period's mean loss. 0 gives the original's logits.
    """
    from retentia.components.backbone import conversion
    from retentia.components.models.folder import load_model

    settings = ConversionSettings(**options)
    levels = conversion.convert(load_model(model, dtype="bfloat16"), settings)  # checks them
    conversion.save_converted(model, ctx.output, settings)
    weights = sum(matrix.projection.weight.numel() for matrix in levels.matrices.values())
    ctx.log({"level_parameters": weights, "state_bytes": levels.bytes_per_row()})
    used = {matrix.period for matrix in levels.matrices.values()}
    if unused := [str(period) for period in settings.periods if period not in used]:
        ctx.note(f"No layer has the period {' or '.join(unused)}.")
