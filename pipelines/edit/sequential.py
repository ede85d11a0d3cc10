"""The stage `edit.sequential`."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import NonNegativeInt, PositiveInt

from retentia.components.data.edits import load_records
from retentia.components.data.examples import (
    EXAMPLES_FILE,
    Example,
    load_examples,
    load_origin,
    save_examples,
)
from retentia.components.data.holdout import without_held_out_in_sequence
from retentia.components.data.probes import read_probes
from retentia.components.data.records import Probe, Record, taught
from retentia.components.evaluation.spill import with_near_questions
from retentia.components.families.facts.settings import RehearsalSettings
from retentia.components.models.precision import Dtype, choose_dtype
from retentia.orchestration import Context, shipped_file, stage
from retentia.pipelines.families import CachedModel
from retentia.pipelines.method import Method, method_inputs

if TYPE_CHECKING:
    from retentia.components.editing.interface import Bench, Case
    from retentia.components.models.generation import ChatModel

PROBE = shipped_file("general-probe.csv")


def _check(probe: Path) -> None:
    read_probes(probe, lambda text: None)


@stage(check=_check, inputs=method_inputs, cpu="auto", gpu="auto", data_parallel=True)
def sequential(
    ctx: Context,
    model: Path,
    edits: Path,
    rehearsal: Path | None = None,
    statistics: Path | None = None,
    hypernetwork: Path | None = None,
    *,
    method: Method,
    rehearsed_by: Literal["original", "previous"] = "original",
    diverged: Literal["fail", "skip"] = "fail",
    score_every: PositiveInt | None = 10,
    score_facts: PositiveInt | None = 10,
    score_chats: bool = False,
    probe: Path = PROBE,
    reply_tokens: PositiveInt = 24,
    seed: NonNegativeInt = 0,
    dtype: Dtype = "auto",
) -> None:
    """Write the records into a model one after another, with any editor, scoring as it goes.

    Each edit is stored under a key made of the settings, the edit before and its own record. The
    scoring options are not in that key. A later record supersedes an earlier one with the same
    question, case, accents and punctuation aside.

    It logs `parameters`, `seconds` and `cpu_seconds` for each edit, without rehearsal, statistics
    or scoring, and at the end their means as `…_per_edit`, with `facts_written`. A periodic
    evaluation logs `cr`, `rr` and the raw scores at the number of edits made, and its replies are
    samples with `edit` and `age`. `accuracy_by_age` pools the questions and paraphrases of all
    evaluations, by the number of later edits.

    Args:
        model: The model to edit.
        edits: Facts or materials, from a data stage. A later fact supersedes its question.
        rehearsal: From `cortex.rehearse` with `contexts: sequential`, if the editor takes one.
        statistics: From `edit.statistics`, for the ROME family.
        hypernetwork: From `edit.hypernetwork`, for MEND.
        method: An editor's name or `module:name`, or a mapping with `name` and `options`.
        rehearsed_by: `previous` rehearses each record again when its turn comes, with the model
            that the last edit left, as the Cortex paper does. If the rehearsal has `retries`, a
            second copy of the original model screens it.
        diverged: Whether an edit that diverges fails the stage, or is named and left out.
        score_every: The edits between two evaluations; the last has one too. Null for none.
            Materials have none: score a `model.rewind` of the sequence instead.
        score_facts: The most facts that an evaluation asks, spread over all ages. Null for all.
        score_chats: The evaluations also give `cr_chat` and `spill`, at 8 more replies a fact.
        probe: General questions for the evaluations' RR.
        reply_tokens: How many tokens a reply may take beyond the length of the expected answer.
        seed: Decides whatever the editor draws.
        dtype: The frozen model's. `auto` is bfloat16 on a GPU that has it, and else float32.
    """
    from retentia.components.editing.protocols import (
        EditLog,
        check_cases,
        edit_in_sequence,
        gather_cases,
        load_bench,
        totals,
        unwritten_notes,
    )
    from retentia.components.models.folder import save_edited
    from retentia.pipelines.periodic_evaluation import PeriodicEvaluation, plan_evaluations

    records, probes = load_records(edits), read_probes(probe, ctx.note)
    cases, generic = gather_cases(records, rehearsal, "sequential")
    log = EditLog(ctx.device)
    bench = load_bench(model, dtype, log, seed, generic, statistics, hypernetwork, ctx.memo)
    editor = method.build(replace(bench, sequential=True))
    check_cases(editor, cases)
    anew = _rehearsal_settings(rehearsal) if rehearsed_by == "previous" else None
    # The original screens what later models write, so this loads a second copy, if it is called.
    first = CachedModel.of(ctx, model, dtype).load
    rehearse = partial(_rehearse_anew, bench, first, anew, records, probes) if anew else None
    original = [model, str(choose_dtype(dtype, ctx.device))]
    are_facts = all(record.kind == "fact" for record in records)
    plan = plan_evaluations(records, score_every if are_facts else None, score_facts)
    periodic = PeriodicEvaluation(
        ctx, bench, original, records, probes, plan, reply_tokens, score_chats
    )

    settings = [method.model_dump(), statistics, hypernetwork, seed, anew, anew and probe]
    memo, made = partial(ctx.memo, *original, *settings), []
    for part, edit in edit_in_sequence(editor, records, cases, generic, memo, diverged, rehearse):
        made.append(edit)
        periodic.after(len(made), part)
        ctx.log(edit.metrics, len(made))
        ctx.progress(len(made), len(cases), "edits")
    periodic.finish()
    deltas = [([record], edit.delta) for record, edit in enumerate(made)]
    facts = taught(records)
    save_edited(ctx.output, model, deltas, sequential=True, editor=method.name, facts=facts)
    if anew:  # the leak check reads what was trained on
        save_examples([*generic, *(x for y in made for x in load_examples(y.folder))], ctx.output)
    elif rehearsal:  # an evaluation cannot know if the editor took one
        shutil.copyfile(rehearsal / EXAMPLES_FILE, ctx.output / EXAMPLES_FILE)
    ctx.log(totals(made))
    for note in unwritten_notes(made):
        ctx.note(note)


def _rehearsal_settings(rehearsal: Path | None) -> RehearsalSettings:
    origin = load_origin(rehearsal) if rehearsal else None
    if origin is None or origin.settings is None:
        raise ValueError(
            "`rehearsed_by: previous` needs an editor that takes a rehearsal, and a "
            "cortex.rehearse stage for the settings and the generic examples."
        )
    return RehearsalSettings(**origin.settings)


def _rehearse_anew(
    bench: "Bench",
    original: Callable[[], "ChatModel"],
    settings: RehearsalSettings,
    records: Sequence[Record],
    probes: Sequence[Probe],
    case: "Case",
) -> list[Example]:
    """The case's examples, from `bench.model` as it now is."""
    from retentia.components.families.facts.rehearsal import rehearse_facts
    from retentia.components.models.generation import ChatModel

    lm = ChatModel(bench.model, bench.tokenizer)
    checker = None if settings.retries is None else original()
    [made] = rehearse_facts(lm, {case.record: case.fact}, settings, checker=checker)
    examples = [replace(example, record=case.record) for example in made.examples]
    return without_held_out_in_sequence(
        examples, with_near_questions(records[: case.record + 1]), probes
    )
