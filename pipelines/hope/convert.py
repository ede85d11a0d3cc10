"""The stage `hope.convert`."""

from pathlib import Path
from typing import Any, Literal

from retentia.components.streaming.level_settings import ConversionSettings
from retentia.orchestration import Context, stage


def _check(**options: Any) -> None:
    ConversionSettings(**options)


@stage(check=_check)
def convert(
    ctx: Context,
    model: Path,
    *,
    periods: tuple[int, ...] = ConversionSettings.periods,
    rate: float = ConversionSettings.rate,
    rates: tuple[float, ...] | None = None,
    clip: float | None = ConversionSettings.clip,
    meta: Literal["first", "second"] = "first",
    layers: str = ConversionSettings.layers,
    layer_periods: dict[int, int] | None = None,
) -> None:
    """Turn a model into Hope-Attention: its FFNs become CMS levels, which learn while it reads.

    Args:
        model: Any one model with dense FFNs: pretrained, trained here or edited.
        periods: Tokens between a level's steps, the fastest first, each dividing the next.
        rate: Of a step on the period's mean loss. 0 gives the original's logits.
        rates: Each period's own rate on its summed loss, in place of `rate`.
        clip: The largest norm of one matrix's step; null for no limit.
        meta: Whether further training differentiates the inner gradient (`second`) or not.
        layers: The range over which the periods cycle, such as "20:" or "50%:90%".
        layer_periods: Each layer's period, in place of `layers`. Other layers stay frozen.
    """
    from retentia.components.backbone import conversion
    from retentia.components.models.folder import load_model

    settings = ConversionSettings(periods, rate, rates, clip, meta, layers, layer_periods)
    levels = conversion.convert(load_model(model, dtype="bfloat16"), settings)  # checks them
    conversion.save_converted(model, ctx.output, settings)
    weights = sum(matrix.projection.weight.numel() for matrix in levels.matrices.values())
    ctx.log({"level_parameters": weights, "state_bytes": levels.bytes_per_row()})
    used = {matrix.period for matrix in levels.matrices.values()}
    if unused := [str(period) for period in periods if period not in used]:
        ctx.note(f"No layer has the period {' or '.join(unused)}.")
