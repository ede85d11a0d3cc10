"""The stage `eval.needle`."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveInt

from retentia.components.long_context.needles import KINDS, Kind, needle_puzzles
from retentia.components.models.precision import Dtype
from retentia.orchestration import Context, stage

_ALL = tuple(KINDS)


@stage(cpu="auto", gpu="auto")
def needle(
    ctx: Context,
    model: Path,
    *,
    kinds: Annotated[tuple[Kind, ...], Field(min_length=1)] = _ALL,
    lengths: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (1024, 2048),
    count: PositiveInt = 10,
    filler: Path | list[Path] | None = None,
    chat: bool = True,
    dtype: Dtype = "auto",
    seed: int = 0,
) -> None:
    """Ask for values that are hidden in a long text: needles in a haystack.

    It logs `KIND_LENGTH`: as in RULER, the share of the asked values that are in the reply.
    `passkey` hides a 7-digit number in five repeated sentences, and `number` and `uuid` one value
    in the filler. `multikey` hides four keys and asks for one, `multiquery` asks for all four, and
    `multivalue` gives one key four numbers. Of `filler` the first 2 million characters are read, or
    more if a length needs it, and short filler repeats.

    Args:
        model: Any model.
        kinds: Of passkey, number, uuid, multikey, multiquery and multivalue.
        lengths: In the model's tokens, with the question and the room for the reply.
        count: Questions of each kind at each length. Their depths are spread evenly.
        filler: Files or folders of text; by default invented biographies.
        chat: Use the model's chat template, if it has one.
        dtype: Of the model.
        seed: Decides the keys, the values and the stretch of filler.
    """
    from retentia.pipelines.long_context import score_haystacks

    puzzles = needle_puzzles(kinds, count, seed)
    score_haystacks(ctx, model, puzzles, lengths, filler, chat=chat, dtype=dtype)
