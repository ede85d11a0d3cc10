"""Perplexity before and after an edit, as it is: no rate is made of it."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from retentia.components.evaluation.provenance import check_edited
from retentia.components.evaluation.suites.asking import Asker, Manner
from retentia.components.evaluation.suites.selection import Selection
from retentia.components.evaluation.suites.surprise import Surprise, bits_per_byte, perplexity
from retentia.components.models.folder import edited_models, load_model, load_tokenizer
from retentia.components.models.precision import Dtype, choose_dtype
from retentia.orchestration import Context
from retentia.pipelines.parts import memo_each


def compare_perplexities(
    ctx: Context, texts: Sequence[Selection], before: Path, after: Path | None, dtype: Dtype
) -> None:
    """Log and show each text's perplexity and bits per byte, and each passage as a sample."""
    if after:
        check_edited(before, after, None)
    tokenizer = load_tokenizer(before)
    original = cache(lambda: load_model(before, device=ctx.device, dtype=dtype))

    def ask_original(missing: list[int]) -> list[list[Surprise]]:
        asker = Asker(original(), tokenizer, Manner(), ctx.progress, "vanilla passages")
        return [asker.surprises(texts[index].items) for index in missing]

    shared = [before, str(choose_dtype(dtype, ctx.device)), "perplexity"]
    vanilla = memo_each(ctx, list[Surprise], shared, [x.items for x in texts], ask_original)
    original.cache_clear()  # one model in memory at a time
    runs = {"vanilla": [vanilla]}  # by condition, model, text and passage
    if after:
        askers = (
            Asker(model, tokenizer, Manner(), ctx.progress, "updated passages")
            for _, model in edited_models(after, device=ctx.device, dtype=dtype)
        )
        runs["updated"] = [[asker.surprises(x.items) for x in texts] for asker in askers]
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
