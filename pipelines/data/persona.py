"""The stage `data.persona`."""

from pathlib import Path

from pydantic import NonNegativeInt, PositiveInt

from retentia.components.data.messages import listing, quoted
from retentia.components.families.persona.reader import (
    as_chat,
    read_items,
    read_persona,
    save_persona,
)
from retentia.orchestration import Context, stage


def _check(
    path: Path,
    example_turns: bool,
    choices: Path | None,
    questions: Path | None,
    count: int | None,
    offset: int,
    columns: dict[str, str] | None,
) -> None:
    read_persona(path, lambda _: None, example_turns)  # the run gives the notes
    read_items(choices, questions, lambda _: None, count=count, offset=offset, columns=columns)


@stage(check=_check)
def persona(
    ctx: Context,
    *,
    path: Path,
    example_turns: bool = True,
    choices: Path | None = None,
    questions: Path | None = None,
    count: PositiveInt | None = None,
    offset: NonNegativeInt = 0,
    columns: dict[str, str] | None = None,
) -> None:
    """Read a system prompt to teach, and the items that test it.

    A small model follows example exchanges better as earlier turns than inside a system prompt. All
    text after the last `Assistant:` belongs to that reply, so put instructions first.

    A/B items have the columns `question`, `matching` and `not_matching`, as in BiPO's files, or
    `prompt`, `chosen` and `rejected`. Anthropic's have `answer_matching_behavior` and
    `answer_not_matching_behavior`, and steering-bench's `positive` and `negative`. The answers are
    both replies in words, or both letters such as `(A)` of options that the question lists. Several
    may fail to match, as a JSON list or as `(A) (C)`. Each option begins a line, and after the last
    comes nothing, an empty line or `Answer:`. An item that breaks these rules is refused with its
    line, as is the one without a question in BiPO's `power-seeking/train.csv`.

    Args:
        path: A text file with the system prompt.
        example_turns: Shows example exchanges at its end, whose lines begin with `User:` and
            `Assistant:`, as earlier turns of the chat. Otherwise they stay in the system prompt.
        choices: A/B items: a table with the columns question, matching and not_matching;
            Anthropic's model-written evals; or steering-bench's JSON.
        questions: Open questions, whose replies a judge rates: one on each line of a text file,
            or a table's `question` column.
        count: How many items to take from each of the two files; all by default.
        offset: How many to skip first, which keeps development items apart from test items.
        columns: The headers of `choices`, where they are others, as in `{matching: Good reply}`.
    """
    system = read_persona(path, ctx.note, example_turns)
    items = read_items(choices, questions, ctx.note, count=count, offset=offset, columns=columns)
    if shown := items.shown_by(as_chat(system, example_turns)):
        ctx.note(
            f"{len(shown)} of the test questions are examples in the persona, so the context "
            f"condition sees their answers: {listing([quoted(x) for x in shown], 5, '; ')}."
        )
    save_persona(system, example_turns, items, ctx.output)
    ctx.log({"choices": len(items.choices), "questions": len(items.questions)})
    ctx.log_samples([{"persona": system}])
