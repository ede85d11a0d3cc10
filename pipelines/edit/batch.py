"""The stage `edit.batch`."""

from pathlib import Path

from pydantic import NonNegativeInt

from retentia.components.data.edits import load_records
from retentia.components.data.records import refuse_contradictions
from retentia.components.models.precision import Dtype
from retentia.orchestration import Context, stage
from retentia.pipelines.method import Method, method_inputs


@stage(inputs=method_inputs, cpu="auto", gpu="auto", data_parallel=True)
def batch(
    ctx: Context,
    model: Path,
    edits: Path,
    rehearsal: Path | None = None,
    statistics: Path | None = None,
    hypernetwork: Path | None = None,
    *,
    method: Method,
    seed: NonNegativeInt = 0,
    dtype: Dtype = "auto",
) -> None:
    """Write all records into one model at once, with any editor.

    Args:
        model: The model to edit.
        edits: Facts or materials, from a data stage. No two may contradict each other.
        rehearsal: From `cortex.rehearse`, for the editors that take one.
        statistics: From `edit.statistics`, for the ROME family.
        hypernetwork: From `edit.hypernetwork`, for MEND.
        method: An editor's name or `module:name`, or a mapping with `name` and `options`.
        seed: Decides whatever the editor draws.
        dtype: The frozen model's. `auto` is bfloat16 on a GPU that has it, and else float32.
    """
    from retentia.components.data.records import taught
    from retentia.components.editing.protocols import attempt, check_cases, gather_cases, load_bench
    from retentia.components.models.folder import save_edited

    records = load_records(edits)
    refuse_contradictions(records)
    cases, generic = gather_cases(records, rehearsal, "batch")
    bench = load_bench(model, dtype, ctx, seed, generic, statistics, hypernetwork, ctx.memo)
    editor = method.build(bench)
    check_cases(editor, cases)
    change, costs = attempt(editor, cases, generic)
    deltas = [(None, change.delta)]
    save_edited(ctx.output, model, deltas, editor=method.name, facts=taught(records))
    ctx.log({f"{name}_per_edit": cost / len(cases) for name, cost in costs.items()})
    if not change.delta:
        ctx.note("The editor wrote nothing. The model is unchanged.")
