"""The stage `edit.statistics`."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from retentia.components.data.text import read_text
from retentia.components.models.layer_ranges import check_layers, choose_layers
from retentia.components.models.precision import Dtype
from retentia.orchestration import Context, stage

TOKENS_PER_CHANNEL = 6


def _check(layers: str, text: Path | None) -> None:
    check_layers(layers)
    if text:
        read_text(text, lambda _: None)


@stage(check=_check, cpu="auto", gpu="auto")
def statistics(
    ctx: Context,
    model: Path,
    *,
    layers: str = ":40%",
    text: Path | None = None,
    tokens: Annotated[int, Field(ge=1)] | None = None,
    seed: Annotated[int, Field(ge=0)] = 0,
    dtype: Dtype = "auto",
) -> None:
    """Measure the second moment of each FFN's keys, for ROME, MEMIT and AlphaEdit.

    One measurement serves all three editors at any settings, and takes d_ff² float32 numbers a
    layer. An editor refuses statistics of another model, or without its layer.

    Args:
        model: The model that will be edited.
        layers: START:STOP, in layers or in percent of the depth. It must cover the editors' own.
        text: A text file that stands for what edits must preserve. By default the model samples
            one, and a chat model half of it as conversations.
        tokens: About how many to read. By default 6 for each of the FFN's channels.
        seed: Decides the samples, or the pieces of `text`.
        dtype: `auto` is bfloat16 on a GPU that has it, and else float32. The sums are float32.
    """
    from retentia.components.editing.baselines.key_statistics import (
        down_projection,
        sampled_corpus,
        save_statistics,
        second_moments,
        text_corpus,
    )
    from retentia.components.models.context import window_size
    from retentia.components.models.folder import load_model, load_tokenizer
    from retentia.components.models.layout import find_layout

    original, tokenizer = load_model(model, device=ctx.device, dtype=dtype), load_tokenizer(model)
    chosen = choose_layers(layers, len(find_layout(original).layers))
    channels = max(down_projection(original, layer).weight.shape[1] for layer in chosen)
    tokens = tokens or TOKENS_PER_CHANNEL * channels
    if text:
        pieces = text_corpus(tokenizer, read_text(text, ctx.note), tokens, seed)
        corpus = [piece[: window_size(original)] for piece in pieces]  # Chinese gives long ones
    else:
        corpus = sampled_corpus(original, tokenizer, tokens, seed, ctx.progress)
    moments, count = second_moments(original, corpus, chosen, ctx.progress)
    save_statistics(ctx.output, original, moments)
    ctx.log({"tokens": count, "layers": len(chosen)})
    if count < 2 * channels:
        ctx.note(
            f"{count} tokens are few for {channels} channels, so edits will disturb what the "
            "statistics missed. Raise `tokens`, or give a longer `text`."
        )
