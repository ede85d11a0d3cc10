"""The stage `eval.api`."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from retentia.components.evaluation.chats import BUILT_IN, ChatFiles
from retentia.components.evaluation.comparison import Scoring
from retentia.components.evaluation.sandbox import Limits, RunCode
from retentia.components.families.api.programs import verify_problems
from retentia.components.families.api.reader import Problem, load_packages, read_problems
from retentia.components.models.precision import Dtype
from retentia.orchestration import Context, shipped_file, stage
from retentia.pipelines.checks import check_tests
from retentia.pipelines.families import PROBE

PLAIN_TASKS = shipped_file("api/plain-tasks.csv")

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def _check(
    run_code: RunCode,
    samples: int,
    k: int,
    probe: Path | None,
    chats: ChatFiles | None,
    plain_tasks: Path | None,
) -> None:
    if not run_code:
        raise ValueError(
            "This stage runs code that the model writes. Set `run_code: true` to allow that."
        )
    if k > samples:
        raise ValueError(f"pass@{k} needs at least {k} samples a task. Raise `samples`.")
    check_tests(probe, chats)
    if plain_tasks:
        read_problems(plain_tasks, lambda _: None)


@stage(check=_check, cpu="auto", gpu="auto")
def api(
    ctx: Context,
    before: Path,
    data: Path,
    after: Path | None = None,
    rehearsal: Path | None = None,
    *,
    run_code: RunCode = False,
    samples: PositiveInt = 1,
    k: PositiveInt = 1,
    temperature: Positive = 0.8,
    reply_tokens: PositiveInt = 96,
    seconds: Positive = 3.0,
    memory_mb: PositiveInt = 1024,
    probe: Path | None = PROBE,
    chats: ChatFiles | None = BUILT_IN,
    plain_tasks: Path | None = PLAIN_TASKS,
    seed: NonNegativeInt = 0,
    dtype: Dtype = "auto",
) -> None:
    """Score code for each package's tasks by running their tests: pass@k, CR and RR.

    It first refuses a task whose test passes with no program, or fails with its own `solution`.
    Every reply is begun with an open block of Python. The context condition also gets the
    documentation, and its reply begins by quoting the section that BM25 finds closest, since a
    small model otherwise copies the last example. CR is over the facet `api`, and RR over `python`
    and `general`. pass@k is the unbiased estimator.

    Args:
        before: The original model.
        data: The packages, from `data.api`.
        after: The edited model. Without it, this shows whether the documentation helps.
        rehearsal: From `rehearse.api`. It is searched for the tasks.
        run_code: Allows generated code to run, confined. The stage refuses without it.
            `unconfined` gives it your files and the network.
        samples: Programs per task. One is greedy, and more are sampled.
        k: A task's score is the chance that k of its programs hold one that passes.
        temperature: For more than one sample.
        reply_tokens: The longest program.
        seconds: The CPU time of one program. It may wait for five times as long.
        memory_mb: Its address space.
        probe: General questions for RR.
        chats: For `cr_chat`, as in `eval.consolidation`. With null, nothing is asked in a chat.
        plain_tasks: Programming tasks that need no package, for RR. Columns as in tasks.csv.
        seed: Decides the samples.
        dtype: `auto` is bfloat16 on a GPU that has it, and else float32.
    """
    _check(run_code, samples, k, None, None, None)  # for callers that did not plan

    from retentia.components.families.api.task import ApiTask
    from retentia.pipelines.comparing import compare

    tested, limits = load_packages(data), Limits(seconds, memory_mb, run_code != "unconfined")
    problems: list[tuple[int | None, Problem]] = [
        (record, x) for record, (_, own) in enumerate(tested) for x in own
    ]
    if not problems:
        raise ValueError("No package has tasks to score. Add tasks.csv to a package's folder.")
    plain = read_problems(plain_tasks, ctx.note) if plain_tasks else ()
    for package, own in [*tested, (None, plain)]:
        verify_problems(package, own, limits)
    problems += [(None, x) for x in plain]
    packages = tuple(package for package, _ in tested)
    lists = chats.read(ctx.note) if chats else None
    task = ApiTask(
        packages, tuple(problems), limits, reply_tokens, samples, k, temperature, seed, lists
    )
    compare(ctx, [task], Scoring(), before, after, data, rehearsal, probe, dtype)
