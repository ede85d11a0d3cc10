"""The stage `eval.long_qa`."""

from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Literal

from pydantic import PositiveInt

from retentia.components.long_context.documents import read_cloze, read_extraction, read_qasper
from retentia.components.long_context.question import Framing
from retentia.components.models.precision import Dtype
from retentia.orchestration import Context, stage

_READERS = {
    "swde": read_extraction,
    "fda": read_extraction,
    "nq": read_cloze,
    "qasper": read_qasper,
}


@stage(cpu="auto", gpu="auto")
def long_qa(
    ctx: Context,
    model: Path,
    *,
    path: Path,
    format: Literal["swde", "fda", "nq", "qasper"],
    count: PositiveInt | None = None,
    longest: PositiveInt | None = None,
    reply_tokens: PositiveInt | None = None,
    chat: bool = True,
    dtype: Dtype = "auto",
    seed: int = 0,
) -> None:
    """Score recall from documents (SWDE, FDA, NQ), or answers about papers (QASPER).

    The files are tables, from these datasets on the Hugging Face hub:

    - `swde` (hazyresearch/based-swde-v2) and `fda` (hazyresearch/based-fda) have `text` and
      `value`. The reply's first line must contain the value, in any case.
    - `nq` (hazyresearch/based_nq_2048) has `context`, `question` and `answers`, any of which
      counts.
    - `qasper` (allenai/qasper, or its release's JSON) has `title`, `abstract`, `full_text` and
      `qas`. The score is the first line's word F1 against the best reference.

    The first three are texts to continue, and never get a chat template. Papers often cut documents
    to 2,000 tokens, so their figures are not on the same questions. The readers are tested on small
    files written to these formats, and not on the published ones.

    Args:
        model: Any model.
        path: The benchmark's file.
        format: Which benchmark. It names the metric.
        count: How many questions to draw; by default all are asked.
        longest: Skip what takes more tokens than this, as well as what exceeds the model's window.
        reply_tokens: The most in a reply; by default 48, and 128 for QASPER.
        chat: For QASPER, use the model's chat template, if it has one.
        dtype: Of the model.
        seed: Decides which questions are drawn.
    """
    from retentia.components.long_context.asking import ask
    from retentia.components.models.folder import load_model, load_tokenizer
    from retentia.pipelines.long_context import report

    questions = _READERS[format](path, format, ctx.note)
    if count:
        Random(seed).shuffle(questions)
    questions = [replace(x, room=reply_tokens or x.room) for x in questions[:count]]
    framing = Framing(load_tokenizer(model), chat)
    if cramped := sum(
        min(map(framing.count, x.answers)) > framing.reply_tokens(x) for x in questions
    ):
        ctx.note(
            f"{cramped:,} of {len(questions):,} answers are longer than `reply_tokens` allows."
        )
    reader = load_model(model, device=ctx.device, dtype=dtype)
    report(ctx, ask(reader, framing, questions, ctx.note, ctx.progress, longest), len(questions))
