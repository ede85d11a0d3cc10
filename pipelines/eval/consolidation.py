"""The stage `eval.consolidation`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import NonNegativeInt, PositiveInt

from retentia.components.data.edits import load_edits
from retentia.components.data.probes import read_probes
from retentia.components.evaluation.chats import BUILT_IN, ChatFiles
from retentia.components.evaluation.comparison import ItemResult
from retentia.components.evaluation.endpoint import Endpoint
from retentia.components.evaluation.rates import MIN_GAP
from retentia.components.evaluation.spill import NEAR_QUESTIONS, read_near
from retentia.components.families.facts.settings import TeacherForm
from retentia.components.models.precision import Dtype
from retentia.orchestration import Context, stage
from retentia.pipelines.checks import check_tests
from retentia.pipelines.families import PROBE, Share, Temperature, check_repeats
from retentia.pipelines.judging import judged
from retentia.pipelines.second_model import SecondModel


def _check(
    probe: Path | None, chats: ChatFiles | None, near: Path | None, repeats: int, temperature: float
) -> None:
    check_tests(probe, chats, near)
    check_repeats(repeats, temperature)


@stage(check=_check, cpu="auto", gpu="auto")
def consolidation(
    ctx: Context,
    before: Path,
    after: Path,
    edits: Path,
    rehearsal: Path | None = None,
    *,
    probe: Path | None = PROBE,
    chats: ChatFiles | None = BUILT_IN,
    near: Path | None = None,
    near_questions: NonNegativeInt = NEAR_QUESTIONS,
    reply_tokens: PositiveInt = 24,
    whole_replies: bool = False,
    repeats: PositiveInt = 1,
    temperature: Temperature = 0.0,
    seed: int = 0,
    teacher: TeacherForm = "auto",
    judged_by: SecondModel = None,
    judge_locality: bool = False,
    min_gap: Share = MIN_GAP,
    dtype: Dtype = "auto",
    server: Endpoint | None = None,
) -> None:
    """Score an edit by free generation: the context's gain recovered (CR), the rest kept (RR).

    It logs `CONDITION_FACET`, such as `updated_paraphrase`, and the rates with their intervals.
    With `rehearsal` it also logs `leaked_items`. An `after` without edits is refused. A reply is
    read for as many paragraphs as the answer has. The original's replies are stored, so another
    edit generates only its own. Under the single protocol each record is asked of its own model,
    and each model takes the whole probe.

    Each fact is asked once in each chat facet: twice by its own question, and twice by a paraphrase
    if it has one. The built-in lists have 11 system prompts, 11 conversations and 13 wrappers, and
    are used in rotation. The context score of a chat facet is that of the plain question, so
    `cr_chat` has the same teacher as CR. A right reply fails `stops` if it repeats a piece of the
    answer, begins a further paragraph, or is still going at `reply_tokens`.

    A near question changes one word, asks for another attribute of the subject, or has a similar
    name or another number. It is passed over if any fact on that subject touches on it, or if the
    new name is taught too. A reply spills if it gives any record's answer, whole or garbled: most
    of a short answer's words, or four words in a row of a long one. Words of the question do not
    count, "Yes" and "No" count only as the opening verdict, and another year is another answer. The
    hold-out filter keeps out of training the near questions that each fact would have alone. Their
    replacements, and your own, are only found by the leak check. The rules avoid the rehearsal's
    attributes, except for a few verbs such as "weigh" for "cost".

    `multi_hop` is the share of MQuAKE's cases with at least one wording right, and enters no rate.
    Its context shows all of a case's rewrites. A case is left out where the model does not hold
    them all, though a sequence's periodic evaluations still ask it after one of its earlier
    rewrites is superseded.

    Args:
        before: The original model. It is asked without the context, and with it.
        after: The edited model. It is asked without the context.
        edits: The facts, from `data.edits`. Of a sequence, those that are still valid are scored.
        rehearsal: Is searched for the test questions. An edit's own question may be in it.
        probe: General questions for RR, with columns `question,answer` and optionally `aliases`.
            Give `cortex.rehearse` the same file, so that it keeps them out of training. With null,
            RR covers the records' locality items alone.
        chats: For `cr_chat`. Files named `system_prompts`, `turns` and `wrappers` take the place
            of the built-in lists. With null, no question is asked in a chat.
        near: Your own untaught questions for `spill`, one on each line.
        near_questions: How many of those to make for each fact, where you give none.
        reply_tokens: How many tokens a reply may take beyond the length of the expected answer.
        whole_replies: Score all of a reply, and not only as many paragraphs as the answer has.
        repeats: Replies per question. They are averaged first.
        temperature: For sampling those. 0 is greedy.
        seed: For sampling. Every condition draws the same numbers.
        teacher: How the context is shown, as in `cortex.rehearse`.
        judged_by: A model that judges the replies on what was taught: a hub name, a folder, or an
            OpenAI-compatible endpoint as `{url: …, model: …, key_variable: …}`.
        judge_locality: That model judges the replies to locality questions too.
        min_gap: The least gain from the context that CR is divided by, as a fraction.
        dtype: `auto` is bfloat16 on a GPU that has it, and else float32.
        server: An OpenAI-compatible server of `before`, as `{url: …, model: …}`, for its replies.
    """
    from retentia.components.evaluation.asking import Sampling
    from retentia.components.families.facts.task import SCORING, FactsTask, first_replies, samples
    from retentia.pipelines.comparing import compare

    def report(results: Sequence[ItemResult]) -> None:
        ctx.log_samples(samples(results))
        ctx.show("The first answers, before and after", first_replies(results))

    probes = read_probes(probe, ctx.note) if probe else []
    facts, lists = tuple(load_edits(edits)), chats.read(ctx.note) if chats else None
    untaught = read_near(near, facts, ctx.note) if near else near_questions
    sampling = Sampling(repeats, temperature, seed, whole_replies)
    task = FactsTask(facts, tuple(probes), reply_tokens, lists, untaught, teacher, sampling)
    scoring = replace(SCORING, min_gap=min_gap)
    tasks = [judged(ctx, task, judged_by, dtype, *["locality"] * judge_locality)]
    compare(ctx, tasks, scoring, before, after, edits, rehearsal, None, dtype, report, server)
