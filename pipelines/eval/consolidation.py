"""The stage `eval.consolidation`."""

from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import Field

from retentia.components.data.edits import load_edits
from retentia.components.data.probes import read_probes
from retentia.components.data.records import normalised
from retentia.components.evaluation.items import general_items
from retentia.components.evaluation.outcomes import answerable
from retentia.components.evaluation.rates import MIN_GAP
from retentia.components.evaluation.scorecard import first_replies, score
from retentia.components.models.precision import Dtype, choose_dtype
from retentia.orchestration import Context, shipped_file, stage
from retentia.pipelines.baselines import stored_baselines

PROBE = shipped_file("general-probe.csv")


def _check(probe: Path | None) -> None:
    if probe:
        read_probes(probe, lambda text: None)


@stage(check=_check, cpu="auto", gpu="auto")
def consolidation(
    ctx: Context,
    before: Path,
    after: Path,
    edits: Path,
    rehearsal: Path | None = None,
    *,
    probe: Path | None = PROBE,
    reply_tokens: Annotated[int, Field(ge=1)] = 24,
    min_gap: Annotated[float, Field(ge=0, le=1)] = MIN_GAP,
    dtype: Dtype = "auto",
) -> None:
    """Score an edit by free generation: the context's gain recovered (CR), the rest kept (RR).

    Args:
        before: The original model. It is asked without the context, and with it.
        after: The edited model. It is asked without the context.
        edits: The facts, from `data.edits`. Of a sequence, those that are still valid are scored.
        rehearsal: Is searched for the test questions. An edit's own question may be in it.
        probe: General questions for RR, with columns `question,answer` and optionally `aliases`.
            Give `cortex.rehearse` the same file, so that it keeps them out of training. With null,
            RR covers the records' locality items alone.
        reply_tokens: How many tokens a reply may take beyond the length of the expected answer.
        min_gap: The least gain from the context that CR is divided by, as a fraction.
        dtype: `auto` is bfloat16 where the device computes it natively.
    """
    from retentia.components.evaluation.provenance import (
        check_edited,
        choose_records,
        unedited_notes,
    )
    from retentia.components.families.facts.conditions import Examiner
    from retentia.components.models.folder import edited_models, load_model, load_tokenizer
    from retentia.pipelines.comparing import report_leaks

    records, general = (
        load_edits(edits),
        general_items(read_probes(probe, ctx.note) if probe else []),
    )
    check_edited(before, after, len(records))
    chosen = choose_records(after, records, ctx.note)
    examiner = Examiner(load_tokenizer(before), reply_tokens, ctx.progress)
    original = cache(lambda: load_model(before, device=ctx.device, dtype=dtype))
    shared = [before, str(choose_dtype(dtype, ctx.device))]
    baselines = stored_baselines(ctx, examiner, original, shared, records, chosen, general)
    original.cache_clear()  # one model in memory at a time
    outcomes = examiner.outcomes(edited_models(after, device=ctx.device, dtype=dtype), baselines)
    outcomes = answerable(outcomes, records, ctx.note)

    card = score(outcomes, min_gap)
    ctx.log(card.rates | card.raw | card.intervals, percent=True)
    ctx.log_samples(outcome.sample() for outcome in outcomes)
    ctx.show("The first answers, before and after", first_replies(outcomes))
    ctx.show("Scores", card.table())
    unchanged = all(outcome.updated == outcome.baseline.vanilla for outcome in outcomes)
    doubts = [*card.missing.values(), *card.notes]
    for note in [*unedited_notes(after, len(records), unchanged), *doubts]:
        ctx.note(note)
    own = {normalised(record.question) for record in records}
    held_out = [x.item.question for x in outcomes if normalised(x.item.question) not in own]
    report_leaks(ctx, held_out, rehearsal)
