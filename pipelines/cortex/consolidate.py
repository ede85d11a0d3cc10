"""The stage `cortex.consolidate`: the editor Cortex, on the records that a rehearsal names."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from retentia.components.cortex.settings import REPLAY_OPTIONS, WRITES, CortexSettings
from retentia.components.data.examples import load_origin
from retentia.components.data.records import refuse_contradictions, taught
from retentia.components.models.precision import Dtype, choose_dtype
from retentia.components.naming import Count
from retentia.orchestration import Context, Named, stage
from retentia.pipelines.optimizer import OptimizerChoice


class _Options(CortexSettings):
    fixed = ("total_steps", *REPLAY_OPTIONS)  # the first is `steps` here, and nothing is replayed


def _settings(
    optimizer: OptimizerChoice | None, steps: int | None, rounds: int, **options: Any
) -> CortexSettings:
    options = {name: x for name, x in options.items() if name not in ("protocol", "dtype")}
    chosen = optimizer.chosen() if optimizer else None
    return CortexSettings(optimizer=chosen, total_steps=steps, steps=rounds, **options)


@stage(check=_settings, settings=_Options, cpu="auto", gpu="auto", data_parallel=True)
def consolidate(
    ctx: Context,
    model: Path,
    rehearsal: Path,
    *,
    write: Annotated[str, Named(WRITES)] = CortexSettings.write,
    protocol: Literal["batch", "single"] = "batch",
    optimizer: OptimizerChoice | None = None,
    steps: Count | None = None,
    rounds: Count = CortexSettings.steps,
    dtype: Dtype = "auto",
    **options: Any,
) -> None:
    """Distil a rehearsal into FFN writes, so that the model no longer needs the context.

    Args:
        model: The model to edit, which is also the teacher.
        rehearsal: The examples from `cortex.rehearse`.
        protocol: `batch` writes all records into one model; `single` makes a separate model for
            each record.
        steps: Optimizer steps (per record under `single`). By default `rounds` decides.
        rounds: How often each fact is drawn, at least, where `steps` is not given. The steps are
            this many, or more where the facts outnumber `fact_batch`.
        dtype: The frozen model's. `auto` is bfloat16 on a GPU that has it, and else float32.
    """
    from retentia.components.cortex.exposure import report_exposure
    from retentia.components.editing import protocols
    from retentia.components.editing.cortex import Cortex
    from retentia.components.models.folder import save_edited

    settings = _settings(optimizer, steps, rounds, write=write, **options)
    records, batch = protocols.rehearsed_records(rehearsal), protocol == "batch"
    if batch:
        refuse_contradictions(records)
    every, generic = protocols.gather_cases(records, rehearsal, protocol)
    taught_cases = [case for case in every if any(x.kind == "fact" for x in case.examples)]
    # A record that teaches nothing adds no steps, but a batch still keeps its nearby replies.
    cases = [case for case in every if case.examples] if batch else taught_cases
    if batch:
        settings = replace(settings, total_steps=settings.steps_for(len(taught_cases)))
    # A batch is one edit, so it needs no generic targets but those that its steps draw.
    reporter, ahead = (ctx, []) if batch else (protocols.EditLog(ctx.device), generic)
    bench = protocols.load_bench(model, dtype, reporter, settings.seed, ahead)
    editor = Cortex(bench, settings, reseed=False)
    protocols.check_cases(editor, cases)
    changes: dict[int | None, protocols.Change] = {}  # by record; None for all
    if batch:
        changes[None], _ = protocols.attempt(editor, cases, generic)
    else:
        memo = partial(ctx.memo, model, str(choose_dtype(dtype, ctx.device)), settings)
        made = protocols.edit_separately(editor, cases, generic, memo, ctx.progress)
        for step, (metrics, _) in enumerate(row for edit in made for row in edit.rows):
            ctx.log(metrics, step)
        changes |= {case.record: edit.change() for case, edit in zip(cases, made, strict=True)}

    deltas = [(None if record is None else [record], x.delta) for record, x in changes.items()]
    facts = taught(records) if load_origin(rehearsal) else ()
    save_edited(ctx.output, model, deltas, editor=write, facts=facts)
    parameters = max((change.parameters for change in changes.values()), default=0)
    ctx.log({"facts_written": len(taught_cases), "parameters": parameters})
    samples, metrics = report_exposure(settings, [(x, y.kept) for x, y in changes.items()])
    if samples:
        ctx.log_samples(samples)
        ctx.log(metrics)
    if not taught_cases:
        ctx.note("Nothing was written: the rehearsal has no usable fact. The model is unchanged.")
