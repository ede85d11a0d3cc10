"""The stage `eval.retention`."""

from pathlib import Path

from pydantic import PositiveInt

from retentia.components.evaluation.comparison import Scoring
from retentia.components.evaluation.sandbox import RunCode
from retentia.components.evaluation.suites.benchmarks import Selection, SuiteTask, find_suite
from retentia.components.evaluation.suites.reader import load_selection
from retentia.components.evaluation.suites.runner import SuiteSettings
from retentia.components.models.precision import Dtype
from retentia.orchestration import Context, stage
from retentia.pipelines.families import Temperature, check_repeats
from retentia.pipelines.judging import judged
from retentia.pipelines.second_model import SecondModel


def _check_suites(selections: list[Selection], run_code: RunCode) -> None:
    names = [selection.name for selection in selections]
    if not names:
        raise ValueError("`suites` is empty. List the data.suite stages to score.")
    for selection in selections:
        if names.count(selection.name) > 1:
            raise ValueError(f"Two suites are called {selection.name}. Give one its own `name`.")
        if find_suite(selection.suite).runs_code and not run_code:
            raise ValueError(
                f"{selection.name} runs code that the model writes. Set `run_code: true` to "
                "allow that, or leave the suite out."
            )


@stage(check=check_repeats, cpu="auto", gpu="auto")
def retention(
    ctx: Context,
    before: Path,
    suites: list[Path],
    after: Path | None = None,
    rehearsal: Path | None = None,
    *,
    chat: bool | None = None,
    repeats: PositiveInt = 1,
    temperature: Temperature = 0.0,
    seed: int = 0,
    reply_tokens: PositiveInt | None = None,
    truncate: bool = False,
    run_code: RunCode = False,
    judged_by: SecondModel = None,
    dtype: Dtype = "auto",
) -> None:
    """Score a model on retention suites, and with an edit of it, say how much was kept (RR).

    It logs `vanilla_SUITE`, `updated_SUITE`, `rr` with its interval, `lost` and `gained`. A suite's
    score is the mean over its items, and an item is right as follows:

    - `mmlu`: its letter is the likeliest of the four.
    - `simpleqa`: the first paragraph of 48 tokens gives the answer.
    - `gsm8k`: in 256 tokens, the number that is boxed or follows `####` or "answer is" is the
      answer. Failing that, the last sentence's last number that the question lacks is taken.
    - `bbh`: the first option letter, yes or no, or number is the target. Other answers must match
      whole.
    - `humaneval`: the function, completed in 384 tokens, passes its tests within 3 s of CPU time
      and 1 GiB.
    - `lambada`: greedy generation would write the last word.

    Perplexity is per token, and is logged with `…_bits_per_byte`. Each passage is read from its
    start, in windows as long as the model's. An edit is trained under the chat template, so it may
    leave bare text alone and still do harm in a chat.

    Args:
        before: Any model.
        suites: Outputs of `data.suite`. Each weighs the same in RR, perplexity aside.
        after: An edit of `before`, from any protocol.
        rehearsal: Is searched for the suites' questions.
        chat: Whether questions go through the chat template, where the model has one. By default
            all do but MMLU's, which then agrees with lm-evaluation-harness.
        repeats: Replies per question, in the suites that generate. They are averaged first.
        temperature: For sampling those. 0 is greedy.
        seed: For sampling. Both models draw the same numbers.
        reply_tokens: The longest reply, in place of each suite's own limit.
        truncate: Cuts MMLU and LAMBADA prompts from the left to fit the model's window, as
            lm-evaluation-harness does. Otherwise a prompt that is too long is refused.
        run_code: Allows HumanEval to run what the model writes, confined.
            `unconfined` gives it your files and the network.
        judged_by: A model that judges SimpleQA's replies, as in `eval.consolidation`.
        dtype: `auto` is bfloat16 on a GPU that has it, and else float32.
    """
    _check_suites(selections := list(map(load_selection, suites)), run_code)

    from retentia.pipelines.comparing import compare, report_leaks
    from retentia.pipelines.perplexities import compare_perplexities

    settings = SuiteSettings(
        chat, repeats, temperature, seed, reply_tokens, truncate, run_code != "unconfined"
    )
    texts = [x for x in selections if find_suite(x.suite).score is None]
    leaked = report_leaks(ctx, [item.question for x in selections for item in x.items], rehearsal)
    tasks = [
        judged(
            ctx, SuiteTask(x, settings), judged_by if x.suite == "simpleqa" else None, dtype, x.name
        )
        for x in selections
        if x not in texts
    ]
    if tasks:
        scoring = Scoring(baselines=(), leaked=leaked)
        compare(ctx, tasks, scoring, before, after, None, None, None, dtype)
    if texts:
        compare_perplexities(ctx, texts, before, after, dtype)
