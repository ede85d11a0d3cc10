"""The stage `eval.harness`."""

from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveInt

from retentia.components.evaluation.comparison import Scoring
from retentia.components.evaluation.harness_results import HarnessSettings
from retentia.components.evaluation.sandbox import RunCode
from retentia.components.models.precision import Dtype, choose_dtype
from retentia.orchestration import Context, stage
from retentia.pipelines.families import memo_each


def _check(dtype: Dtype, **options: Any) -> None:
    HarnessSettings(**options)


@stage(check=_check, cpu="auto", gpu="auto")
def harness(
    ctx: Context,
    before: Path,
    after: Path | None = None,
    rehearsal: Path | None = None,
    *,
    tasks: list[str],
    folder: Path | None = None,
    count: PositiveInt | None = None,
    shots: NonNegativeInt | None = None,
    chat: bool = False,
    metric: str | None = None,
    batch_size: PositiveInt = 8,
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 1234,
    run_code: RunCode = False,
    dtype: Dtype = "auto",
) -> None:
    """Run tasks of lm-evaluation-harness on a model, and with an edit of it, give RR too.

    It logs the harness's figures as `vanilla_TASK/METRIC` and `updated_TASK/METRIC`, and each item
    as a sample. In RR a group's items are pooled. A task without a fraction per item, such as a
    perplexity or corpus BLEU, is left out of RR with a note.

    Without `run_code`, tasks marked `unsafe_code` are not even loaded, and nor are
    `longproc_countdown` and SCORE's maths tasks, which pass replies to `eval`. With it, the metric
    `code_eval` is replaced by Retentia's confined programs. Such a task's filters, scoring and
    aggregation run in a confined copy of the stage's process, which can also read `folder`. A task
    that compiles programs needs `run_code: unconfined`, and so does CRUXEval where Landlock is
    older than version 9.

    The harness's caches are pickles, and are neither written nor read. Another version of the
    harness runs the stage again. Only tasks on local files have been run.

    Args:
        before: Any model.
        after: An edit of `before`, from any protocol.
        rehearsal: Is searched for the tasks' questions.
        tasks: Names of tasks, groups or tags. Each name weighs the same in RR.
        folder: Your own tasks: their YAML files, with any data and Python that they name.
        count: Takes the first so many items of each task.
        shots: Solved examples in each prompt, in place of the task's own number.
        chat: Puts prompts through the model's chat template.
        metric: What RR is made of in the tasks that have it, as `acc_norm` or
            `exact_match/flexible-extract`. By default, a task's first fraction per item.
        batch_size: Prompts at a time.
        seed: For drawing solved examples, and for sampling. The default is the harness's.
        run_code: Allows tasks that run what the model writes, confined.
            `unconfined` gives it your files and the network.
        dtype: `auto` is bfloat16 on a GPU that has it, and else float32.
    """
    settings = HarnessSettings(
        tasks, folder, count, shots, chat, metric, batch_size, seed, run_code
    )

    from retentia.components.evaluation.comparison import Comparison
    from retentia.components.evaluation.harness import load_tasks, run_tasks
    from retentia.components.evaluation.harness_results import HarnessComparison, HarnessRun
    from retentia.components.evaluation.provenance import check_edited, unedited_notes
    from retentia.components.models.folder import edited_models, load_model, load_tokenizer
    from retentia.pipelines.comparing import report_leaks

    if after:
        check_edited(before, after, None)
    tokenizer, loaded = load_tokenizer(before), cache(lambda: load_tasks(settings))

    def ask_original(_: list[int]) -> list[HarnessRun]:
        own = loaded()  # a wrong name is found before the model is loaded
        model = load_model(before, device=ctx.device, dtype=dtype)
        return [run_tasks(model, tokenizer, own, settings)]

    shared = [before, str(choose_dtype(dtype, ctx.device)), version("lm_eval")]
    asked = [replace(settings, metric=None)]
    runs = {"vanilla": memo_each(ctx, HarnessRun, shared, asked, ask_original)}
    found = HarnessComparison(runs, metric)
    if after:
        models = edited_models(after, device=ctx.device, dtype=dtype)
        runs["updated"] = [run_tasks(model, tokenizer, loaded(), settings) for _, model in models]
        found = HarnessComparison(runs, metric)

    leaked = report_leaks(ctx, [item.question for item in found.first.items], rehearsal)
    comparison = Comparison(list(found.rows()), Scoring(leaked=leaked))
    ctx.log(comparison.metrics(), percent=True)
    ctx.log(comparison.changes())
    ctx.log(found.metrics())
    ctx.log_samples(found.samples())
    ctx.show("The harness's metrics", found.table(tasks))
    if comparison.rates:
        ctx.show("Scores", comparison.table())
    unedited = unedited_notes(after, 0, False) if after else ()
    for note in [*unedited, *found.notes(), *comparison.notes()]:
        ctx.note(note)
