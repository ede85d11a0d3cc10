"""The stage `cortex.consolidate`: Cortex or `keyed`, on the records that a rehearsal names."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, cast

from pydantic import ValidationError

from retentia.components.cortex.settings import REPLAY_OPTIONS, WRITES, CortexSettings
from retentia.components.data.examples import load_origin
from retentia.components.data.records import refuse_contradictions, taught
from retentia.components.editing.table import EDITORS, ENTRIES
from retentia.components.models.precision import Dtype, choose_dtype
from retentia.components.naming import Count, Positive
from retentia.orchestration import Context, Named, stage
from retentia.pipelines.choice import cause_of
from retentia.pipelines.method import Method
from retentia.pipelines.optimizer import OptimizerChoice

# `keyed` is built on Cortex's editor, so that is what `auto` needs in either case.
_WRITES = WRITES | {"keyed": ENTRIES["keyed"].code, "auto": ENTRIES["structural"].code}
_TUNING = ("width", "lr", "steps", "optimizer")  # any of them makes `auto` Cortex


class _Options(CortexSettings):
    fixed = ("total_steps", *REPLAY_OPTIONS)  # the first is `steps` here, and nothing is replayed
    reseed = False


def _choose(write: str, **options: object) -> tuple[str, str]:
    """`write` with `auto` settled, and its editor in the table. Cortex's takes any write."""
    if write == "auto":
        write = "structural" if any(options[x] is not None for x in _TUNING) else "keyed"
    return write, write if write in ENTRIES else "structural"


def _keyed(options: dict[str, Any]) -> Method:
    try:
        return Method(name="keyed", options=options)
    except ValidationError as error:
        raise ValueError(cause_of(error)) from None


def _code(**options: Any) -> list[str]:
    write, editor = _choose(**options)
    code = [ENTRIES[editor].code, _WRITES.get(write, write)]
    if write == "keyed":  # its own options may name an optimizer
        further = _keyed(options["keyed"]).further_code()
        code += [named.table.get(choice, choice) for named, choice in further]
    return code


def _settings(
    write: str,
    optimizer: OptimizerChoice | None,
    steps: int | None,
    rounds: int,
    keyed: dict[str, Any],
    **options: Any,
) -> CortexSettings:
    write, _ = _choose(write, optimizer=optimizer, steps=steps, **options)
    options |= {
        "optimizer": optimizer and optimizer.chosen(),
        "total_steps": steps,
        "steps": rounds,
    }
    given = {x: y for x, y in options.items() if y is not None and x not in ("protocol", "dtype")}
    if write != "keyed":
        if keyed:
            raise ValueError(f"`keyed` holds the options of that editor, and `write` is {write}.")
        return _Options(write=write, **given)
    changed = {
        x: y for x, y in given.items() if y != getattr(CortexSettings, x) or x in ("lr", "width")
    }
    if others := sorted(changed.keys() - {"seed", "pack_tokens", "activation_checkpointing"}):
        raise ValueError(
            f"'{others[0]}' is an option of Cortex's writes. Set `write: structural` for it, as in "
            "vars.write=structural, or give the options of the editor `keyed` under `keyed`."
        )
    return replace(cast(CortexSettings, _keyed(keyed).settings()), **changed)


@stage(check=_settings, code=_code, settings=_Options, cpu="auto", gpu="auto", data_parallel=True)
def consolidate(
    ctx: Context,
    model: Path,
    rehearsal: Path,
    *,
    write: Annotated[str, Named(_WRITES)] = CortexSettings.write,
    width: Count | None = None,
    lr: Positive | None = None,
    keyed: dict[str, Any] = {},  # noqa: B006
    protocol: Literal["batch", "single"] = "batch",
    optimizer: OptimizerChoice | None = None,
    steps: Count | None = None,
    rounds: Count = CortexSettings.steps,
    dtype: Dtype = "auto",
    **options: Any,
) -> None:
    """Distil a rehearsal into FFN writes, so that the model no longer needs the context.

    With Cortex's writes, the teacher's targets and the frozen layers' states are stored, up to
    3 GiB. A run that differs only in the training's settings, such as `lr`, `width` or `seed`,
    finds them there.

    Args:
        model: The model to edit, which is also the teacher.
        rehearsal: The examples from `cortex.rehearse`.
        write: Cortex's `structural` adds FFN channels, and its `synaptic` low-rank products; or
            your own `module:name`. `keyed` is Retentia's own editor, which holds better in a chat.
            `auto` is `keyed`, or `structural` where `width`, `lr`, `steps` or `optimizer` is given.
        width: New channels per layer for `structural`, the rank for `synaptic`. By default 32.
        lr: The peak learning rate, which then decays along a cosine. By default 0.01.
        keyed: The options of `keyed`; see `retentia stages keyed`. The others here are Cortex's.
        protocol: `batch` writes all records into one model; `single` makes a separate model for
            each record.
        steps: Optimizer steps (per record under `single`). By default `rounds` decides.
        rounds: How often each fact is drawn, at least, where `steps` is not given. The steps are
            this many, or more where the facts outnumber `fact_batch`.
        dtype: The frozen model's. `auto` is bfloat16 on a GPU that has it, and else float32.
    """
    from retentia.components.cortex.exposure import report_exposure
    from retentia.components.editing import protocols
    from retentia.components.models.folder import save_edited

    write, name = _choose(write, width=width, lr=lr, steps=steps, optimizer=optimizer)
    settings = _settings(write, optimizer, steps, rounds, keyed, width=width, lr=lr, **options)
    records, batch = protocols.rehearsed_records(rehearsal), protocol == "batch"
    if batch:
        refuse_contradictions(records)
    every, generic = protocols.gather_cases(records, rehearsal, protocol)
    taught_cases = [case for case in every if any(x.kind == "fact" for x in case.examples)]
    # A record that teaches nothing adds no steps, but a batch still keeps its nearby replies.
    cases = [case for case in every if case.examples] if batch else taught_cases
    reporter = ctx if batch else protocols.EditLog(ctx.device)
    bench = protocols.load_bench(model, dtype, reporter, settings.seed, generic, memo=ctx.memo)
    editor = EDITORS.find(name, protocols.Editor)(bench, settings)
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
