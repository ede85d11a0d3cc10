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

    A formal language has 10,000 training strings and up to 2,000 in each test set, with lengths
    drawn evenly. A held-out set holds a string once, and none of another set's while new ones are
    left. So `bin0` of `parity` and `shuffle2` lacks the shortest strings. The other four languages
    have one member of each size: their `bin0` and validation set are the training strings, and only
    `bin1` tests generalisation. A note reports any such overlap.

    A MAD task (arXiv 2403.17844) has 12,800 training sequences, or 256 for `memorisation`, and
    1,280 to test. MAD's own protocol is 200 epochs at batch 128, the best of `lr` 1e-4, 5e-4 and
    1e-3 with `weight_decay` 0 and 0.1, and a mean over harder settings too.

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
