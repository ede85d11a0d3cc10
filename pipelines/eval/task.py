"""The stage `eval.task`."""

import math
from pathlib import Path
from typing import Annotated

from pydantic import Field

from retentia.components.models.precision import Dtype
from retentia.orchestration import Context, stage


@stage(cpu=1, gpu="auto")
def task(
    ctx: Context,
    model: Path,
    task: Path,
    *,
    batch: Annotated[int, Field(ge=1)] = 128,
    samples: Annotated[int, Field(ge=0)] = 10,
    dtype: Dtype = "float32",
) -> None:
    """Score a model on each test set of a formal language or a MAD task.

    A language logs `bin0` and `bin1`, the shares of strings that are right at every position. A MAD
    task logs `accuracy`, the share of asked positions that are right.

    Args:
        model: A model with the task's vocabulary, from train.task.
        task: The output of data.task.
        batch: Examples that run together.
        samples: How many examples of each set are recorded, with the model's answers.
        dtype: Of the model.
    """
    from retentia.components.tasks.sets import load_sets
    from retentia.components.tasks.training import describe, load_task_model, score

    sets = load_sets(task)
    loaded = load_task_model(model, sets, ctx.device, dtype)
    for done, split in enumerate(sets.tests, 1):
        found = score(loaded, rows := sets.rows(split), whole=sets.whole, batch=batch)
        if not math.isfinite(found.loss):
            ctx.note(f"The model's logits on {split} are not all finite.")
        ctx.log({split: found.accuracy}, percent=True)
        ctx.log_samples(list(describe(sets, split, rows, found.predicted, samples)))
        ctx.progress(done, len(sets.tests), "sets")
