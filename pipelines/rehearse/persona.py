"""The stage `rehearse.persona`."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from retentia.components.data.probes import read_probes
from retentia.components.data.questions import read_questions
from retentia.components.families.persona.items import load_persona
from retentia.components.models.precision import Dtype
from retentia.orchestration import Context, shipped_file, stage
from retentia.pipelines.parts import memo_each

GENERIC = shipped_file("generic-questions.txt")
PROBE = shipped_file("general-probe.csv")


def _check(prompts: Path | None, generic: Path | None, probe: Path | None, proposals: int) -> None:
    if not (prompts or generic or proposals):
        raise ValueError("There is nothing to rehearse. Give `prompts`, `generic` or `proposals`.")
    for path, read in ((prompts, read_questions), (generic, read_questions), (probe, read_probes)):
        if path:
            read(path, lambda _: None)


@stage(check=_check, cpu="auto", gpu="auto")
def persona(
    ctx: Context,
    model: Path,
    data: Path,
    *,
    prompts: Path | None = None,
    proposals: NonNegativeInt = 32,
    temperature: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.9,
    generic: Path | None = GENERIC,
    reply_tokens: PositiveInt = 32,
    probe: Path | None = PROBE,
    seed: NonNegativeInt = 0,
    dtype: Dtype = "auto",
) -> None:
    """Have the model answer all kinds of questions with a persona in view.

    Args:
        model: The model that will be edited.
        data: The persona, from `data.persona`.
        prompts: What users ask: one on each line of a text file, or a table's `question` column.
        proposals: Further questions that the model proposes. Repeated and cut-off ones go.
        temperature: For sampling those. Answers are greedy.
        generic: General questions. The persona answers them too, which keeps knowledge in use.
        reply_tokens: How much of each reply is learnt.
        probe: The evaluation's retention probe, read only to keep its questions out.
        seed: Decides the proposals.
        dtype: `auto` is bfloat16 where the device computes it natively.
    """
    from retentia.components.data.examples import Example
    from retentia.components.families.persona.rehearsal import (
        answer_in_persona,
        propose_questions,
        without_tests,
    )
    from retentia.pipelines.rehearsing import Rehearser, save_rehearsal

    (chat, items), own = load_persona(data), Rehearser(ctx, model, dtype)

    def propose(_: list[int]) -> list[list[str]]:
        return [propose_questions(own.model(), own.tokenizer, chat, *sampling, ctx.progress)]

    def answer(_: list[int]) -> list[list[Example]]:
        reader = own.model(), own.tokenizer
        return [answer_in_persona(*reader, chat, asked, reply_tokens, ctx.progress)]

    sampling, shared = (proposals, temperature, seed), [*own.ingredients, chat]
    [proposed] = memo_each(ctx, list[str], shared, [sampling], propose)
    given = [x for path in (prompts, generic) if path for x in read_questions(path, ctx.note)]
    questions = list(dict.fromkeys([*given, *proposed]))
    asked = without_tests(questions, items.asked())
    if not asked:
        raise ValueError("No question is left to rehearse. Give `prompts` that are no test items.")
    if withheld := len(questions) - len(asked):
        ctx.note(f"{withheld} of the questions quote a test item, and are not rehearsed.")
    [examples] = memo_each(ctx, list[Example], [*shared, reply_tokens], [asked], answer)
    saved = save_rehearsal(ctx, data, examples, probe)
    ctx.log({"proposed_questions": len(proposed), "withheld_questions": withheld})
    ctx.log_samples({"question": x.student.user, "answer": x.answer} for x in saved)
