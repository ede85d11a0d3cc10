"""The stage `eval.document`."""

from pathlib import Path

from pydantic import NonNegativeInt, PositiveInt

from retentia.components.data.edits import load_materials
from retentia.components.data.records import Record
from retentia.components.evaluation.chats import BUILT_IN, ChatFiles
from retentia.components.evaluation.comparison import Scoring
from retentia.components.evaluation.rates import MIN_GAP
from retentia.components.evaluation.spill import read_near
from retentia.components.families.document.parts import load_questions
from retentia.components.models.precision import Dtype
from retentia.orchestration import Context, stage
from retentia.pipelines.checks import check_tests
from retentia.pipelines.families import PROBE, Share
from retentia.pipelines.judging import judged
from retentia.pipelines.second_model import SecondModel


@stage(check=check_tests, cpu="auto", gpu="auto")
def document(
    ctx: Context,
    before: Path,
    data: Path,
    after: Path | None = None,
    rehearsal: Path | None = None,
    *,
    retrieved: PositiveInt = 3,
    reply_tokens: PositiveInt = 64,
    probe: Path | None = PROBE,
    judged_by: SecondModel = None,
    chats: ChatFiles | None = BUILT_IN,
    near: Path | None = None,
    near_questions: NonNegativeInt = 1,
    min_gap: Share = MIN_GAP,
    dtype: Dtype = "auto",
) -> None:
    """Ask about a document: closed book, with the right part in view, and with BM25's parts.

    The condition `context` sees the part that holds the answer, and `retrieval` BM25's best parts.
    `retrieval_recall` is how often those hold the answer. Each question is also asked in all four
    chat facets. A passage full of numbers may take more than `reply_tokens`, and its end is then
    not scored.

    Args:
        before: The original model.
        data: The parts and your questions, from `data.document`.
        after: The edited model. It is asked closed book.
        rehearsal: From `rehearse.document`. It is searched for the questions, and its held-out
            ones are asked where `data` has none.
        retrieved: How many parts BM25 puts into the prompt.
        reply_tokens: How many tokens a reply may take beyond the length of the expected answer.
        probe: General questions for RR.
        judged_by: A model that judges the replies on what was taught: a hub name, a folder, or an
            OpenAI-compatible endpoint as `{url: …, model: …, key_variable: …}`.
        chats: For `cr_chat`, as in `eval.consolidation`. With null, nothing is asked in a chat.
        near: Your own questions that the document does not answer, for `spill`.
        near_questions: Without those, how often each question is asked of another name or number.
        min_gap: The least gain from the context that CR is divided by, as a fraction.
        dtype: `auto` is bfloat16 on a GPU that has it, and else float32.
    """
    from retentia.components.families.document.task import DocumentTask
    from retentia.pipelines.comparing import compare

    parts = tuple(part.text for part in load_materials("document", data))
    if not (questions := load_questions(data)) and rehearsal:
        questions = load_questions(rehearsal)
        ctx.note(
            "These questions were written and answered by the model that wrote the rehearsal, so "
            "they flatter every condition. Give data.document your own `questions`."
        )
    if not questions:
        raise ValueError(
            "There is no question to ask. Give data.document `questions`, or give this stage a "
            "`rehearsal` with `held_out` above 0."
        )
    lists = chats.read(ctx.note) if chats else None
    taught = [Record(x.question, "") for x in questions]
    untaught = read_near(near, taught, ctx.note) if near else near_questions
    task = DocumentTask(parts, tuple(questions), retrieved, reply_tokens, lists, untaught)
    scoring = Scoring(min_gap, baselines=("context", "retrieval"))
    tasks = [judged(ctx, task, judged_by, dtype)]
    compare(ctx, tasks, scoring, before, after, data, rehearsal, probe, dtype)
    ctx.log({"retrieval_recall": task.recall()}, percent=True)
