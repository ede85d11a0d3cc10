"""The stage `edit.single`."""

from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import NonNegativeInt

from retentia.components.data.edits import load_records
from retentia.components.models.precision import Dtype, choose_dtype
from retentia.orchestration import Context, stage
from retentia.pipelines.method import Method, method_inputs


@stage(inputs=method_inputs, cpu="auto", gpu="auto", data_parallel=True)
def single(
    ctx: Context,
    model: Path,
    edits: Path,
    rehearsal: Path | None = None,
    statistics: Path | None = None,
    hypernetwork: Path | None = None,
    *,
    method: Method,
    diverged: Literal["fail", "skip"] = "fail",
    seed: NonNegativeInt = 0,
    dtype: Dtype = "auto",
) -> None:
    """Make a separate model for each record, with any editor.

    Args:
        model: The model that each edit starts from.
        edits: Facts or materials, from a data stage.
        rehearsal: From `cortex.rehearse`, for the editors that take one.
        statistics: From `edit.statistics`, for the ROME family.
        hypernetwork: From `edit.hypernetwork`, for MEND.
        method: An editor's name or `module:name`, or a mapping with `name` and `options`.
        diverged: Whether an edit that diverges fails the stage, or is named and left out.
        seed: Decides whatever the editor draws.
        dtype: The frozen model's. `auto` is bfloat16 on a GPU that has it, and else float32.
    """
    from retentia.components.data.records import taught
    from retentia.components.editing.protocols import (
        EditLog,
        check_cases,
        edit_separately,
        gather_cases,
        load_bench,
        totals,
        unwritten_notes,
    )
    from retentia.components.models.folder import save_edited

    records = load_records(edits)
    cases, generic = gather_cases(records, rehearsal, "single")
    log = EditLog(ctx.device)
    bench = load_bench(model, dtype, log, seed, generic, statistics, hypernetwork, ctx.memo)
    editor = method.build(bench)
    check_cases(editor, cases)
    shared = [model, statistics, hypernetwork, str(choose_dtype(dtype, ctx.device))]
    memo = partial(ctx.memo, *shared, method.model_dump(), seed)
    made = edit_separately(editor, cases, generic, memo, ctx.progress, diverged)
    deltas = [([record], edit.delta) for record, edit in enumerate(made) if edit.delta]
    save_edited(ctx.output, model, deltas, editor=method.name, facts=taught(records))
    ctx.log(totals(made))
    for note in unwritten_notes(made):
        ctx.note(note)
