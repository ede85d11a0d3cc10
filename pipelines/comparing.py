"""Runs tasks under each condition, and reports them. Every family's scorer ends here."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from retentia.components.data.edits import load_records
from retentia.components.data.examples import load_examples
from retentia.components.data.holdout import leaked
from retentia.components.data.messages import listing, quoted
from retentia.components.data.probes import read_probes
from retentia.components.evaluation.comparison import Compared, Comparison
from retentia.components.evaluation.provenance import (
    check_edited,
    choose_records,
    unedited_notes,
)
from retentia.components.evaluation.rates import MIN_GAP
from retentia.components.evaluation.task import Attempt, Task
from retentia.components.families.facts.probe_task import ProbeTask
from retentia.components.models.folder import edited_models, load_model, load_tokenizer
from retentia.components.models.precision import Dtype, choose_dtype
from retentia.orchestration import Context
from retentia.pipelines.parts import memo_each

Attempts = dict[str, dict[int, list[Attempt]]]  # of one task: by condition, then by item


def compare(
    ctx: Context,
    tasks: Sequence[Task],
    before: Path,
    after: Path | None,
    *,
    data: Path | None = None,
    rehearsal: Path | None = None,
    probe: Path | None = None,
    baselines: Sequence[str] = ("context",),
    lower_is_better: bool = False,
    min_gap: float = MIN_GAP,
    dtype: Dtype = "auto",
) -> Comparison:
    """Score `before` and `after`, and log metrics, samples, the table and notes.

    Args:
        after: With None only the original is scored, which shows whether the context helps.
        data: The materials that the items' records count.
        rehearsal: Is searched for the items.
        probe: General questions, which join the tasks' own retention items.
        baselines: The conditions besides `vanilla` under which the original tries target items.
    """
    tasks = [*tasks, *([ProbeTask(tuple(read_probes(probe, ctx.note)))] if probe else [])]
    records = load_records(data) if data else []
    scored: set[int | None] = {None, *range(len(records))}
    if after:
        check_edited(before, after, len(records) if data else None)
        scored = {None, *choose_records(after, records, ctx.note)} if data else scored
    chosen = [[i for i, x in enumerate(task.items) if x.record in scored] for task in tasks]
    results = _original_attempts(ctx, tasks, chosen, before, baselines, dtype)
    if after:
        _add_updated_attempts(ctx, tasks, results, after, dtype)
    rows = [
        Compared(item, {name: own[index] for name, own in attempts.items() if index in own})
        for task, attempts in zip(tasks, results, strict=True)
        for index, item in enumerate(task.items)
        if index in attempts["vanilla"]
    ]
    comparison = Comparison(rows, min_gap, lower_is_better=lower_is_better)
    ctx.log(comparison.metrics(), percent=True)
    ctx.log_samples(row.sample(lower_is_better=lower_is_better) for row in rows)
    ctx.show("Scores", comparison.table())
    for note in [*(_unedited_notes(after, rows) if after else ()), *comparison.notes()]:
        ctx.note(note)
    report_leaks(ctx, [row.item.question for row in rows], rehearsal)
    return comparison


def report_leaks(ctx: Context, questions: Sequence[str], rehearsal: Path | None) -> None:
    if rehearsal is None:
        return
    found = leaked(questions, load_examples(rehearsal))
    ctx.log({"leaked_items": len(found)})
    if found:
        ctx.note(
            f"{len(found)} of the evaluation's questions appear in the rehearsal, so their scores "
            f"show recall of training data: {listing([quoted(x) for x in found], 5, '; ')}."
        )


def _original_attempts(
    ctx: Context,
    tasks: Sequence[Task],
    chosen: Sequence[list[int]],
    before: Path,
    baselines: Sequence[str],
    dtype: Dtype,
) -> list[Attempts]:
    tokenizer, precision = load_tokenizer(before), str(choose_dtype(dtype, ctx.device))
    original = cache(lambda: load_model(before, device=ctx.device, dtype=dtype))

    def stored(task: Task, asked: list[int], condition: str) -> dict[int, list[Attempt]]:
        def attempt(_: list[int]) -> list[list[list[Attempt]]]:
            return [task.attempt(original(), tokenizer, asked, condition, ctx.progress)]

        shared = [before, precision, type(task).__name__, task, condition]
        made = memo_each(ctx, list[list[Attempt]], shared, [asked], attempt)[0] if asked else []
        return dict(zip(asked, made, strict=True))

    results = []
    for task, own in zip(tasks, chosen, strict=True):
        items = task.items
        targets = [index for index in own if not items[index].retention]
        asked = {"vanilla": own} | dict.fromkeys(baselines, targets)
        results.append({name: stored(task, indices, name) for name, indices in asked.items()})
    original.cache_clear()  # one model in memory at a time
    return results


def _add_updated_attempts(
    ctx: Context, tasks: Sequence[Task], results: Sequence[Attempts], after: Path, dtype: Dtype
) -> None:
    """Under the single protocol, each model tries its record's items and those of no record."""
    tokenizer = load_tokenizer(after)
    updated: list[dict[int, list[Attempt]]] = [{} for _ in tasks]
    for records, model in edited_models(after, device=ctx.device, dtype=dtype):
        for task, attempts, own in zip(tasks, results, updated, strict=True):
            items, asked = task.items, list(attempts["vanilla"])
            if records is not None:
                asked = [index for index in asked if items[index].record in (None, *records)]
            made = task.attempt(model, tokenizer, asked, "updated", ctx.progress) if asked else []
            for index, tried in zip(asked, made, strict=True):
                own.setdefault(index, []).extend(tried)
    for attempts, own in zip(results, updated, strict=True):
        attempts["updated"] = attempts["vanilla"] | own  # where nothing was written


def _unedited_notes(after: Path, rows: Sequence[Compared]) -> Iterator[str]:
    records = max((row.item.record + 1 for row in rows if row.item.record is not None), default=0)
    unchanged = all(row.attempts["updated"] == row.attempts["vanilla"] for row in rows)
    targets = any(not row.item.retention for row in rows)
    return unedited_notes(after, records, unchanged and targets)
