"""The stage `data.task`."""

from typing import Annotated

from pydantic import Field

from retentia.components.tasks.table import TASKS, build_task
from retentia.orchestration import Context, stage
from retentia.pipelines.choice import Choice, named


class TaskChoice(Choice):
    table = TASKS
    name: Annotated[str, named(TASKS)]


@stage(cpu=1)
def task(
    ctx: Context,
    *,
    task: TaskChoice,
    train: Annotated[int, Field(ge=1)] | None = None,
    test: Annotated[int, Field(ge=1)] | None = None,
    validation: Annotated[int, Field(ge=1)] = 500,
    seed: int = 0,
) -> None:
    """Draw the examples of a formal language or a MAD task.

    Args:
        task: A name, or {name, options}: parity, aa, abab, anbn, anbncn, shuffle2, recall,
            noisy-recall, fuzzy-recall, selective-copy, compression or memorisation.
        train: Training examples; by default the benchmark's count.
        test: The most examples in each test set; by default the benchmark's count.
        validation: The most held-out examples at the training lengths, for choosing settings.
        seed: Decides all examples.
    """
    from retentia.components.tasks.sets import draw_sets, save_sets

    chosen = build_task(task.chosen())
    sets = draw_sets(chosen, train, test, validation, seed, ctx.note)
    stored = save_sets(chosen, sets, ctx.output)
    sizes = {f"{name}_examples": len(examples) for name, examples in sets.items()}
    ctx.log(sizes | {"vocabulary": len(stored.words)})
