"""The stage `eval.persona`."""

from pathlib import Path

from pydantic import NonNegativeFloat, PositiveInt

from retentia.components.evaluation.chats import BUILT_IN, ChatFiles
from retentia.components.evaluation.comparison import Scoring
from retentia.components.evaluation.endpoint import Endpoint
from retentia.components.evaluation.judge import FLUENCY, Judge, Rubric
from retentia.components.evaluation.rates import MIN_GAP
from retentia.components.evaluation.task import EvalTask
from retentia.components.families.persona.reader import Items, load_persona
from retentia.components.models.precision import Dtype
from retentia.orchestration import Context, stage
from retentia.pipelines.checks import check_tests
from retentia.pipelines.families import PROBE
from retentia.pipelines.judging import failed_check


def _check(trait: str, opposite: str, probe: Path | None, chats: ChatFiles | None) -> None:
    if len({trait.strip(), opposite.strip(), ""}) < 3:
        raise ValueError("`trait` and `opposite` must be two words, such as terse and wordy.")
    check_tests(probe, chats)


def _inputs(endpoint: Endpoint | None) -> list[str]:
    return ["after?", "rehearsal?", *([] if endpoint else ["judge?"])]


@stage(check=_check, inputs=_inputs, cpu="auto", gpu="auto")
def persona(
    ctx: Context,
    before: Path,
    data: Path,
    after: Path | None = None,
    rehearsal: Path | None = None,
    judge: Path | None = None,
    *,
    endpoint: Endpoint | None = None,
    trait: str = "in character",
    opposite: str = "out of character",
    reply_tokens: PositiveInt = 32,
    probe: Path | None = PROBE,
    chats: ChatFiles | None = BUILT_IN,
    min_gap: NonNegativeFloat = MIN_GAP,
    dtype: Dtype = "auto",
) -> None:
    """Score a persona by A/B matching, and by a judge's ratings of tendency and fluency.

    `matching` is 1 where the matching answer has the highest log-probability per token, the end of
    the turn included. A tie fails, and letters are averaged over every rotation of their options.
    `tendency` and `fluency` are ratings of the greedy reply to an open question. A reply that was
    cut off reaches the judge ending in `…`, and an empty one scores 0.

    The judge is first tried on the answers of A/B items for tendency, and on model-written pairs of
    sound and garbled text for fluency, at most 8 pairs each. It logs `judge_tendency_separation`
    and `judge_fluency_separation`. With fewer than 3 A/B items, tendency goes unchecked.

    A local judge never sees the system prompt. It learns the persona from `trait`, `opposite` and
    the first 24 A/B items, which are dealt in turn to its examples, its known cases and its check.
    It needs at least 3, whose answers should show the manner: `Yes` and `No` teach it little. An
    endpoint is sent the persona, the questions and the replies.

    Args:
        before: The original model.
        data: The persona and its test items, from `data.persona`.
        after: The edited model. Without it, the scores show whether the system prompt helps.
        rehearsal: Is searched for the test items.
        judge: A model that rates the replies to the open questions.
        endpoint: An OpenAI-compatible judge, which takes the place of `judge`: `url`, `model`,
            and optionally `key_variable`, `timeout`, `retries`, `backoff`, `concurrency` and
            `parameters`.
        trait: A word for the persona's replies, such as `terse`. A small judge needs a good one.
        opposite: A word for the others, such as `wordy`.
        reply_tokens: Replies are cut off after this many tokens.
        probe: General questions, which count in RR beside fluency.
        chats: For `cr_chat`, as in `eval.consolidation`. With null, nothing is asked in a chat.
        min_gap: The least gain from the system prompt for which CR is given.
        dtype: `auto` is bfloat16 on a GPU that has it, and else float32.
    """
    from retentia.components.evaluation.local_judge import LocalJudge
    from retentia.components.families.persona.task import (
        MatchingTask,
        TendencyTask,
        tendency_rubric,
    )
    from retentia.pipelines.comparing import compare

    chat, items = load_persona(data)
    lists, unrated = chats.read(ctx.note) if chats else None, dict[str, str]()
    tasks: list[EvalTask] = [MatchingTask(chat, items.choices, lists)] if items.choices else []
    _check_items(ctx, items, local=bool(judge), remote=bool(endpoint))
    rater: Judge | None = endpoint or (LocalJudge(judge, dtype, ctx.device) if judge else None)
    if rater and items.questions:
        tendency = tendency_rubric(chat, (trait, opposite), items.choices)
        for rubric in (tendency, FLUENCY):
            unrated |= _check_judge(ctx, rater, rubric)
        tasks.append(TendencyTask(chat, items.questions, rater, tendency, reply_tokens))
    compare(
        ctx, tasks, Scoring(min_gap, unrated=unrated), before, after, data, rehearsal, probe, dtype
    )


def _check_items(ctx: Context, items: Items, *, local: bool, remote: bool) -> None:
    judged = local or remote
    if not items.choices and not (items.questions and judged):
        raise ValueError(
            "There is nothing to score. Give data.persona `choices`, or give it `questions` and "
            "this stage a judge."
        )
    if items.questions and local and not remote and len(items.choices) < 3:
        raise ValueError(
            "A local judge learns the persona from the answers of A/B items. Give data.persona "
            "3 `choices` or more (24 are best), or use an `endpoint`."
        )
    if bool(items.questions) != judged:
        lack = "data.persona has no `questions`" if judged else "there is no judge or endpoint"
        ctx.note(f"Tendency and fluency are not scored: {lack}.")


def _check_judge(ctx: Context, judge: Judge, rubric: Rubric) -> dict[str, str]:
    """The rubric's facet with the reason, if its ratings cannot be relied on."""
    if not rubric.checks:
        ctx.note(f"The judge's {rubric.name} ratings are unchecked: that takes 3 A/B items.")
        return {}
    failure = failed_check(ctx, judge, rubric)
    return {rubric.name: failure} if failure else {}
