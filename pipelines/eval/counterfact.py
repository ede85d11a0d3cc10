"""The stage `eval.counterfact`."""

from pathlib import Path

from retentia.components.data.edits import load_edits
from retentia.components.data.messages import listing
from retentia.components.models.precision import Dtype
from retentia.orchestration import Context, stage
from retentia.pipelines.families import CachedModel


@stage(cpu="auto", gpu="auto")
def counterfact(
    ctx: Context, before: Path, after: Path, edits: Path, *, dtype: Dtype = "auto"
) -> None:
    """Score an edit as the ROME paper does: is the new answer likelier than the former one?

    On bare prompts it compares the two answers' mean log-probability per token. `efficacy` and
    `paraphrase` count the prompts where the new one wins, and `neighbourhood` those where the
    former one does. `score` is their harmonic mean, and `vanilla_…` are the original's. This is far
    more lenient than the free generation of `eval.consolidation`.

    Args:
        before: The original model.
        after: The edited model, from any protocol.
        edits: CounterFact's records, from `data.edits`.
        dtype: `auto` is bfloat16 on a GPU that has it, and else float32.
    """
    from retentia.components.evaluation.provenance import check_edited, choose_records
    from retentia.components.families.facts.counterfact import (
        check_former,
        preferences,
        samples,
        success_rates,
    )
    from retentia.components.models.folder import (
        edited_models,
        edited_variants,
        load_tokenizer,
    )
    from retentia.components.models.generation import ChatModel

    records, tokenizer = load_edits(edits), load_tokenizer(before)
    check_former(records)
    check_edited(before, after, len(records))
    scored = choose_records(after, records, ctx.note)

    stored = CachedModel.of(ctx, before, dtype).each(preferences, {i: records[i] for i in scored})
    vanilla = dict(zip(scored, stored, strict=True))
    updated = dict(vanilla)
    for own, model in edited_models(after, device=ctx.device, dtype=dtype):
        chosen = {index: records[index] for index in own or scored}
        lm = ChatModel(model, tokenizer, None if own else ctx.progress)
        updated |= zip(chosen, preferences(lm, chosen), strict=True)
        if own:
            ctx.progress(own[-1] + 1, len(records), "records")

    old, new = success_rates(vanilla.values()), success_rates(updated.values())
    ctx.log(new | {f"vanilla_{name}": rate for name, rate in old.items()}, percent=True)
    ctx.log_samples(samples(records, vanilla, updated))
    rows = [{"success": x, "before": f"{old[x]:.1%}", "after": f"{new[x]:.1%}"} for x in new]
    ctx.show("CounterFact", rows)
    unwritten = [x.records for x in edited_variants(after) if not x.delta]
    if len(unwritten) == len(edited_variants(after)):
        ctx.note("Nothing was written into `after`: its scores are the unedited model's.")
    elif left := [record + 1 for own in unwritten for record in own or ()]:
        ctx.note(f"The scores include edits for which nothing was written: {listing(left)}.")
    if same := [index + 1 for index in scored if updated[index] == vanilla[index]]:
        ctx.note(f"No probability changed for these records, as if unedited: {listing(same)}.")
