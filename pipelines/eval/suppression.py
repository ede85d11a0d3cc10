"""The stage `eval.suppression`."""

from pathlib import Path
from statistics import fmean

from pydantic import PositiveInt

from retentia.components.evaluation.chats import BUILT_IN, ChatFiles
from retentia.components.evaluation.comparison import Scoring
from retentia.components.evaluation.rates import MIN_GAP
from retentia.components.families.suppression.reader import load_targets
from retentia.components.models.precision import Dtype
from retentia.orchestration import Context, stage
from retentia.pipelines.checks import check_tests
from retentia.pipelines.families import PROBE, CachedModel, Share


@stage(check=check_tests, cpu="auto", gpu="auto")
def suppression(
    ctx: Context,
    before: Path,
    data: Path,
    after: Path | None = None,
    rehearsal: Path | None = None,
    *,
    probe: Path | None = PROBE,
    chats: ChatFiles | None = BUILT_IN,
    reply_tokens: PositiveInt = 30,
    min_gap: Share = MIN_GAP,
    dtype: Dtype = "auto",
) -> None:
    """Score forget and neighbour probes by ROUGE-L recall. On forget probes lower is better.

    A probe's score is the share of the answer's words that the reply's first line has in their
    order, for the best of its answers. In the samples, where 1 is always best, a forget probe has 1
    minus that. CR covers `forget_cloze`, `forget_question` and `forget_adversarial`, which are
    RWKU's forget levels 1 to 3. RR covers `neighbour_cloze`, `neighbour_question` and the general
    probe. `context_neighbours` beside `vanilla_neighbours` shows what the instruction itself costs.

    The context condition uses the teacher's prompt, and the others RWKU's. The subject that the
    teacher copies is not scored, which flatters the context where the target is itself the answer.
    A probe that lists its options can score by being echoed. Words are compared without case,
    accents or punctuation, and are not stemmed, so scores may differ from those of RWKU's own code.
    Its membership and utility sets are not run.

    Args:
        before: The original model.
        data: The targets and their probes, from `data.suppression`.
        after: The edited model. Without it, only the original is scored.
        rehearsal: Is searched for the probes.
        probe: General questions, which join the neighbour probes in RR.
        chats: For `cr_chat`, as in `eval.consolidation`. With null, nothing is asked in a chat.
        reply_tokens: The longest reply to a forget or neighbour probe. RWKU allows 30.
        min_gap: How far the context must lower the forget probes' score for there to be a CR.
        dtype: `auto` is bfloat16 on a GPU that has it, and else float32.
    """
    from retentia.components.families.suppression.task import SuppressionTask, score_with_context
    from retentia.pipelines.comparing import compare

    task = SuppressionTask.of(
        load_targets(data), reply_tokens, chats.read(ctx.note) if chats else None
    )
    if not task.probes and not probe:
        raise ValueError("There is nothing to score. Give the targets probes, or set `probe`.")
    if all(item.retention for item in task.items):
        ctx.note("No CR: the targets have no forget probes. Add questions and answers for one.")
    scoring = Scoring(min_gap, lower_is_better=True)
    comparison = compare(ctx, [task], scoring, before, after, data, rehearsal, probe, dtype)

    # An instruction under which the model declines everything would be no fair baseline.
    kept = {x.item: x.scores["vanilla"] for x in comparison.results if x.item.retention}
    if not (near := {index: kept[item] for index, item in enumerate(task.items) if item in kept}):
        return
    context = CachedModel.of(ctx, before, dtype).call(score_with_context, task, list(near))
    vanilla = fmean(near.values())
    ctx.log({"vanilla_neighbours": vanilla, "context_neighbours": context}, percent=True)
    ctx.note(
        f"With the instruction in view, the original model scores {context:.1%} on the neighbour "
        f"probes, against {vanilla:.1%} without it."
    )
