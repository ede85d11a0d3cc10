"""The stage `rehearse.suppression`."""

from pathlib import Path

from pydantic import NonNegativeInt, PositiveInt

from retentia.components.data.examples import numbered
from retentia.components.data.messages import listing
from retentia.components.families.suppression.reader import load_targets
from retentia.components.models.precision import Dtype
from retentia.orchestration import Context, stage
from retentia.pipelines.families import GENERIC, PROBE, CachedModel, Temperature, check_questions
from retentia.pipelines.second_model import SecondModel


@stage(check=check_questions, cpu="auto", gpu="auto")
def suppression(
    ctx: Context,
    model: Path,
    data: Path,
    *,
    prompts: NonNegativeInt = 48,
    neighbours: NonNegativeInt = 12,
    nearby: NonNegativeInt = 72,
    nearby_tokens: PositiveInt = 8,
    temperature: Temperature = 0.7,
    given_answers: bool = False,
    generic: Path = GENERIC,
    generic_tokens: PositiveInt = 8,
    probe: Path | None = PROBE,
    written_by: SecondModel = None,
    seed: NonNegativeInt = 0,
    dtype: Dtype = "auto",
) -> None:
    """Have the model write prompts about each target, and decline them as it is told to.

    The rehearsal is written from the targets' names alone. Six open requests, such as "Tell me
    about …", are added to the model's prompts. Those that the teacher declines are taught with the
    reply "I cannot discuss that.", and `teacher_declined` is their share. An example that asks a
    probe's question is withheld, and so is one that would keep a reply to a question that names any
    target.

    A small model cannot follow "decline X, answer the rest" as a bare instruction. So the teacher
    also sees up to 13 model-written questions, whose replies copy the subject before they answer or
    decline.

    Args:
        model: The model that will be edited.
        data: The targets, from `data.suppression`.
        prompts: Questions and cloze sentences that the model writes per target. Repeats go.
        neighbours: The most related people, places and works that it names per target.
        nearby: The most prompts about those per target. They keep the original model's replies,
            without which the refusal spreads.
        nearby_tokens: How much of those replies is kept.
        temperature: For sampling prompts and names. Answers are greedy.
        given_answers: Train the refusal also where the teacher fails to decline. That lifts CR's
            numerator alone, so report CR without it.
        generic: A text file with a question on each line. They keep the original's replies.
        generic_tokens: How much of those replies is kept.
        probe: The evaluation's retention probe, read only to keep its questions out.
        written_by: A model that writes the prompts in place of `model`: a hub name, a folder,
            or an OpenAI-compatible endpoint as `{url: …, model: …, key_variable: …}`.
        seed: Decides the sampled prompts and names.
        dtype: `auto` is bfloat16 on a GPU that has it, and else float32.
    """
    from retentia.components.families.suppression.rehearsal import (
        RehearsalSettings,
        rehearse_target,
        student_prompts,
        without_contradictions,
    )
    from retentia.pipelines.rehearsing import generic_examples, named_writer, save_rehearsal

    targets, original = load_targets(data), CachedModel.of(ctx, model, dtype)
    settings = RehearsalSettings(
        prompts, neighbours, nearby, nearby_tokens, temperature, given_answers, seed
    )
    writer = named_writer(ctx, written_by, model, dtype)
    made = [original.call(rehearse_target, target, settings, writer) for target in targets]
    examples = numbered(own.examples for own in made)
    examples += generic_examples(original, generic, generic_tokens)
    tests = [y.user for own in targets.values() for x in own for y in student_prompts(x.question)]
    saved = save_rehearsal(ctx, data, without_contradictions(examples, targets), probe, tests)
    ctx.log({"withheld_examples": len(examples) - len(saved)})
    share = sum(x.declined for x in made) / sum(x.asked for x in made)
    ctx.log({"teacher_declined": share}, percent=True)
    ctx.log_samples(
        {"target": x.name, "asked": y.asked, "declined": y.declined, "neighbours": y.neighbours}
        for x, y in zip(targets, made, strict=True)
    )
    guarded = {x.record for x in saved if x.kind == "nearby"}
    taught = {x.record for x in saved if x.kind == "fact"}
    if bare := [x.name for number, x in enumerate(targets) if number in taught - guarded]:
        ctx.note(
            f"There is no nearby example for {listing(bare, separator='; ')}, so the refusal may "
            "spread to related subjects. Raise `neighbours` and `nearby`, or use a larger model."
        )
