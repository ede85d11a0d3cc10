"""The stage `eval.experience`."""

from pathlib import Path

from pydantic import PositiveInt

from retentia.components.evaluation.comparison import Scoring
from retentia.components.models.precision import Dtype
from retentia.orchestration import Context, stage
from retentia.pipelines.environment import EnvironmentChoice
from retentia.pipelines.families import PROBE, check_probe


def _check(environment: EnvironmentChoice, probe: Path | None) -> None:
    environment.create()
    check_probe(probe)


@stage(check=_check, cpu="auto", gpu="auto")
def experience(
    ctx: Context,
    before: Path,
    data: Path,
    after: Path | None = None,
    rehearsal: Path | None = None,
    *,
    environment: EnvironmentChoice,
    turns: PositiveInt | None = None,
    action_tokens: PositiveInt = 24,
    probe: Path | None = PROBE,
    dtype: Dtype = "auto",
) -> None:
    """Play the held-out tasks: vanilla, with trajectories in the prompt, and updated.

    The user's turn holds the environment's instructions, and the episode so far is the model's
    begun reply. The context condition puts the first `shown` trajectories before it. No condition
    sees a list of valid actions. A history that outgrows the window loses its oldest steps, the
    same ones under all conditions. Under the single protocol, each trajectory's model plays every
    task.

    Args:
        before: The original model.
        data: From `data.experience`.
        after: The edited model. Without it, this shows whether the context helps.
        rehearsal: Is searched for the held-out tasks.
        environment: As in `data.experience`.
        turns: The most actions in an episode; by default the environment's own limit.
        action_tokens: The most tokens in an action. Raise it for trajectories with thoughts.
        probe: General questions for RR.
        dtype: `auto` is bfloat16 on a GPU that has it, and else float32.
    """
    from retentia.components.families.experience.reader import load_experience
    from retentia.components.families.experience.task import PlayTask
    from retentia.pipelines.comparing import compare

    stored, world = load_experience(data), environment.create()
    if stored.environment != environment.label:
        raise ValueError(
            f"The tasks were built by the environment {stored.environment}, and this stage has "
            f"{environment.label}. Give both stages the same `environment`."
        )
    task = PlayTask(world, data, turns or world.turns, action_tokens)
    if beyond := sum(len(test.steps) > task.turns for test in stored.tests):
        ctx.note(f"The known solutions of {beyond} tasks take more than the {task.turns} turns.")
    compare(ctx, [task], Scoring(), before, after, data, rehearsal, probe, dtype)
