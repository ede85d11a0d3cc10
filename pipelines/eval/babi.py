"""The stage `eval.babi`."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from retentia.components.long_context.reasoning import StoryTask, file_puzzles, invented_puzzles
from retentia.components.models.precision import Dtype
from retentia.orchestration import Context, stage


def _check(stories: object, tasks: object, **others: object) -> None:
    if stories and tasks:
        raise ValueError("`tasks` picks invented stories. Leave out either it or `stories`.")


@stage(check=_check, cpu="auto", gpu="auto")
def babi(
    ctx: Context,
    model: Path,
    *,
    stories: Path | list[Path] | None = None,
    tasks: Annotated[tuple[StoryTask, ...], Field(min_length=1)] | None = None,
    lengths: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)] = (0, 1024, 2048),
    count: PositiveInt = 20,
    filler: Path | list[Path] | None = None,
    chat: bool = True,
    dtype: Dtype = "auto",
    seed: int = 0,
) -> None:
    """Ask about bAbI stories whose facts are scattered in a long text, as BABILong does.

    It logs `TASK_LENGTH`. A story's facts keep their order, at random places. The reply's first
    sentence must name the answer, and no other answer of the task that the question does not name.
    Unlike in BABILong, whole words are matched, a list counts in any order, and the prompt has no
    worked examples. `stories` are files of bAbI v1.2, such as `qa2_two-supporting-facts_test.txt`.

    Args:
        model: Any model.
        stories: Files in bAbI's text format, a task each; by default stories are invented.
        tasks: Which of qa1, qa2 and qa3 to invent; by default all.
        lengths: In the model's tokens, with the question and the room for the reply. 0 is the
            story without filler.
        count: The most questions of each task at each length.
        filler: Files or folders of text; by default invented biographies.
        chat: Use the model's chat template, if it has one.
        dtype: Of the model.
        seed: Decides the stories, where their facts lie and the stretch of filler.
    """
    from retentia.pipelines.long_context import score_haystacks

    if stories:
        paths = [stories] if isinstance(stories, Path) else stories
        puzzles = file_puzzles(paths, count, seed, ctx.note)
    else:
        puzzles = invented_puzzles(tasks or ("qa1", "qa2", "qa3"), count, seed)
    score_haystacks(ctx, model, puzzles, lengths, filler, chat=chat, dtype=dtype)
