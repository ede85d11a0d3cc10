"""The stage `model.export`."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import PositiveInt

from retentia.components.models.manifest import MANIFEST, read_manifest
from retentia.components.models.precision import Dtype
from retentia.orchestration import Context, stage

if TYPE_CHECKING:
    from retentia.components.models.card import Scores


def _check(at: int | None, record: int | None) -> None:
    if at is not None and record is not None:
        raise ValueError("`at` is for a sequence and `record` for the single protocol. Give one.")


@stage(check=_check, cpu="auto")
def export(
    ctx: Context,
    model: Path,
    scores: list[Path] | None = None,
    *,
    at: PositiveInt | None = None,
    record: PositiveInt | None = None,
    adapter: bool = False,
    multiple: PositiveInt = 256,
    dtype: Dtype = "auto",
    list_edits: bool = False,
) -> None:
    """Write a model as a folder that Transformers loads, with a model card.

    The base's tokenizer, chat template, generation config and processor files are copied. So is its
    config, with the FFN width and the number format changed, and with `rope_theta` and
    `rope_scaling` added for Transformers 4. Tensors that Transformers does not load, such as layers
    for multi-token prediction, are left out. Weights are written in shards of about 4 GiB. The
    default `multiple` is the block size of llama.cpp's K-quants, and splits evenly over 2, 4 or 8
    cards.

    `dtype: auto` asks the merged model each taught question on the CPU, which is slow for a large
    model. Naming a format skips that. An adapter is float32, and so is a material, which has no
    answers to check.

    The card names the base with its revision, unless it is a local folder, and each editor. It has
    only scores of exactly the exported model. A sequence has CR and RR from its periodic evaluation
    after that edit, if it had one. A single record's model has none, since an evaluation averages
    over all records' models.

    An edit, a point or a record for which nothing was written is refused, since it would be the
    base under another name. An adapter is refused for new FFN channels, a full-rank change, or a
    change to a mixture's experts. A sequence's adapter has the sum of its edits' ranks.

    Args:
        model: Any stage that yields a model.
        scores: The stages that evaluated it, whose final metrics go into the card.
        at: Export a sequence as it was after this many edits.
        record: Export this record's model of the single protocol. The first is 1.
        adapter: Write a PEFT LoRA adapter in place of the weights. The edits must be low-rank.
        multiple: Pad the FFN width with zeros to a multiple of this. 1 leaves it as it is.
        dtype: The weights'. `auto` is the base's if that loses no taught answer, and else float32.
        list_edits: Show every taught question and answer in the card, which otherwise counts them.
    """
    from retentia.components.evaluation.scoring import is_right
    from retentia.components.models.card import write_card
    from retentia.components.models.export import (
        copy_companions,
        is_converted,
        select_model,
        write_adapter,
    )
    from retentia.components.models.weights import write_weights

    with tempfile.TemporaryDirectory() as scratch:
        chosen = select_model(model, Path(scratch), at=at, record=record)
        if adapter:
            stored: str = "float32" if dtype == "auto" else dtype
            parameters = write_adapter(chosen, ctx.output, dtype=dtype)
        else:
            parameters, stored = write_weights(
                chosen, ctx.output, multiple=multiple, dtype=dtype, is_right=is_right, note=ctx.note
            )
        for remark in copy_companions(chosen, ctx.output):
            ctx.note(remark)
        measured = [] if record else list(_scores(ctx, model, scores or [], at))
        padded = None if adapter else multiple
        write_card(
            chosen, ctx.output, measured, dtype=stored, multiple=padded, list_edits=list_edits
        )
    ctx.log({"parameters": parameters})
    if read_manifest(model).kind != "edited":
        ctx.note("This model has no edits, and its card says so.")
    if is_converted(model):
        ctx.note(
            "This model's FFNs learn in context. Plain Transformers runs it with frozen FFNs; "
            "Retentia's `load_model` restores the learning."
        )


def _scores(
    ctx: Context, model: Path, evaluations: Sequence[Path], at: int | None
) -> Iterator[Scores]:
    """Only those of exactly the exported model."""
    from retentia.components.models.card import Scores

    made, manifest = ctx.producer(model), read_manifest(model)
    count = at or len(manifest.variants)
    for folder in evaluations if count == len(manifest.variants) else ():
        judge = ctx.producer(folder)
        if made.digest not in judge.inputs.get("after", judge.inputs.get("model", ())):
            ctx.note(f"The card omits {judge.title}, whose `after` or `model` is another model.")
        elif judge.metrics and not any((folder / x).exists() for x in (MANIFEST, "config.json")):
            yield Scores(judge.title, judge.metrics, judge.percent)
    names = ("cr", "rr", "cr_chat", "stops", "spill")
    curves = {name: made.curves.get(name, {}) for name in names if manifest.sequential}
    if rates := {name: curve[count] for name, curve in curves.items() if count in curve}:
        yield Scores(
            f"The evaluation after edit {count}, on the facts that it sampled", rates, rates
        )
