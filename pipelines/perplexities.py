"""Perplexity before and after an edit, as it is: no rate is made of it."""

from collections.abc import Sequence
from pathlib import Path

from retentia.components.evaluation.perplexity import (
    bits_per_byte,
    perplexity,
    text_losses,
)
from retentia.components.evaluation.provenance import check_edited
from retentia.components.evaluation.suites.benchmarks import Selection
from retentia.components.models.folder import edited_models, load_tokenizer
from retentia.components.models.generation import ChatModel
from retentia.components.models.precision import Dtype
from retentia.orchestration import Context
from retentia.pipelines.families import CachedModel


def compare_perplexities(
    ctx: Context, texts: Sequence[Selection], before: Path, after: Path | None, dtype: Dtype
) -> None:
    """Log and show each text's perplexity and bits per byte, and each passage as a sample."""
    if after:
        check_edited(before, after, None)
    questions = [[item.question for item in text.items] for text in texts]
    original = CachedModel.of(ctx, before, dtype)
    # By condition, model, text and passage
    runs = {"vanilla": [[original.call(text_losses, x, "vanilla passages") for x in questions]]}
    del original  # one model in memory at a time
    if after:
        tokenizer, edited = (
            load_tokenizer(after),
            edited_models(after, device=ctx.device, dtype=dtype),
        )
        lms = (ChatModel(model, tokenizer, ctx.progress) for _, model in edited)
        runs["updated"] = [
            [text_losses(lm, x, "updated passages") for x in questions] for lm in lms
        ]
    rows = []
    for index, text in enumerate(texts):
        own = {name: [model[index] for model in models] for name, models in runs.items()}
        pooled = {name: [x for model in models for x in model] for name, models in own.items()}
        for measure, suffix in ((perplexity, ""), (bits_per_byte, "_bits_per_byte")):
            values = {name: measure(passages) for name, passages in pooled.items()}
            ctx.log({f"{name}_{text.name}{suffix}": value for name, value in values.items()})
            rows.append({"score": text.name + suffix} | {k: f"{x:.4g}" for k, x in values.items()})
        ctx.log_samples(
            {"facet": text.name, "question": item.place}
            | {f"{name}_score": perplexity([x[at] for x in models]) for name, models in own.items()}
            for at, item in enumerate(text.items)
        )
    ctx.show("Perplexity, where lower is better", rows)
