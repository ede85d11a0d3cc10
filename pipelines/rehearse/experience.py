"""The stage `rehearse.experience`."""

from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from retentia.components.families.experience.reader import load_experience
from retentia.components.models.precision import Dtype
from retentia.orchestration import Context, stage
from retentia.pipelines.families import GENERIC, PROBE, CachedModel, check_questions


@stage(check=check_questions, cpu="auto", gpu="auto")
def experience(
    ctx: Context,
    model: Path,
    data: Path,
    *,
    targets: Literal["actions", "teacher"] = "actions",
    generic: Path = GENERIC,
    generic_tokens: PositiveInt = 16,
    probe: Path = PROBE,
    dtype: Dtype = "auto",
) -> None:
    """Turn each step of the successful trajectories into an example.

    The episode so far is the prompt, and the action is the answer. With `targets: teacher` in a
    sequence, the teacher sees the first `shown` trajectories from the first edit on.

    Args:
        model: The model that will be edited.
        data: From `data.experience`.
        targets: `actions` trains on the trajectory's own actions. `teacher` trains on the model's
            distribution over their tokens, with the shown trajectories in view; the editor
            `on-policy` needs that.
        generic: A text file with a question on each line. They keep the original's replies.
        generic_tokens: How much of those replies is kept.
        probe: The evaluation's retention probe, read only to keep its questions out.
        dtype: `auto` is bfloat16 on a GPU that has it, and else float32.
    """
    from retentia.components.families.experience.rehearsal import Prompter, rehearse_steps
    from retentia.components.models.context import window_size
    from retentia.pipelines.rehearsing import generic_examples, save_rehearsal

    stored, original = load_experience(data), CachedModel.of(ctx, model, dtype)
    prompter = Prompter(original.load().tokenizer, stored, window_size(original.load().model))
    examples = list(rehearse_steps(prompter, given=targets == "actions"))
    examples += generic_examples(original, generic, generic_tokens)
    ctx.log_samples(
        {"record": x.record + 1, "history": x.student.lead, "action": x.answer.strip()}
        for x in save_rehearsal(ctx, data, examples, probe)
        if x.record is not None
    )
