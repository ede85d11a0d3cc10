"""The stage `rehearse.api`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from retentia.components.data.messages import listing
from retentia.components.data.probes import read_probes
from retentia.components.data.questions import read_questions
from retentia.components.evaluation.sandbox import Limits, RunCode
from retentia.components.families.api.packages import load_packages
from retentia.components.models.precision import Dtype
from retentia.orchestration import Context, shipped_file, stage
from retentia.pipelines.parts import memo_each

GENERIC = shipped_file("generic-questions.txt")
PROBE = shipped_file("general-probe.csv")


def _check(generic: Path, probe: Path | None) -> None:
    read_questions(generic, lambda _: None)
    if probe:
        read_probes(probe, lambda _: None)


@stage(check=_check, cpu="auto", gpu="auto")
def api(
    ctx: Context,
    model: Path,
    data: Path,
    *,
    run_code: RunCode = False,
    proposals: NonNegativeInt = 24,
    variations: NonNegativeInt = 48,
    nearby: NonNegativeInt = 16,
    temperature: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 1.0,
    reply_tokens: PositiveInt = 64,
    seconds: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 3.0,
    memory_mb: PositiveInt = 1024,
    generic: Path = GENERIC,
    generic_tokens: PositiveInt = 16,
    probe: Path | None = PROBE,
    seed: NonNegativeInt = 0,
    dtype: Dtype = "auto",
) -> None:
    """Have the model propose tasks for each package, and solve them with its documentation in view.

    Args:
        model: The model that will be edited.
        data: The packages, from `data.api`. Their tasks are read only to keep them out.
        run_code: Run each example, and keep those that work. Without it, code is only parsed.
            `unconfined` gives it your files and the network.
        proposals: Tasks that the model proposes per package. Those that it fails are left out.
        variations: Further examples per package, made by changing the values in the
            documentation's examples and the model's.
        nearby: Tasks per package that are also asked without its name. They keep the original's
            replies.
        temperature: For sampling tasks. Solutions are greedy.
        reply_tokens: The longest solution.
        seconds: The CPU time of one program.
        memory_mb: Its address space.
        generic: A text file with a question on each line. They keep the original's replies.
        generic_tokens: How much of those replies is kept.
        probe: The evaluation's retention probe, read only to keep its questions out.
        seed: Decides the sampled tasks and the variations.
        dtype: `auto` is bfloat16 where the device computes it natively.
    """
    from retentia.components.data.holdout import leaked
    from retentia.components.families.api.prompts import wordings
    from retentia.components.families.api.rehearsal import Rehearsal, RehearsalSettings, Rehearsed
    from retentia.pipelines.rehearsing import Rehearser, save_rehearsal

    tested, teacher = load_packages(data), Rehearser(ctx, model, dtype)
    packages = [package for package, _ in tested]
    tasks = [text for package, own in tested for x in own for text in wordings(package, x.task)]
    limits = Limits(seconds, memory_mb, run_code != "unconfined") if run_code else None
    settings = RehearsalSettings(
        proposals, variations, nearby, temperature, reply_tokens, seed, limits
    )

    def rehearse(missing: list[int]) -> list[Rehearsed]:
        reader = teacher.model(), teacher.tokenizer
        return [Rehearsal(*reader, packages[i], settings, ctx.progress).run() for i in missing]

    made = memo_each(ctx, Rehearsed, [*teacher.ingredients, settings], packages, rehearse)
    origins = {
        replace(example, record=record): origin
        for record, own in enumerate(made)
        for origin in ("documented", "proposed", "varied", "nearby")
        for example in getattr(own, origin)
    }
    allowed = [example for example in origins if not leaked(tasks, [example])]
    general = teacher.generic(generic, generic_tokens)
    saved = save_rehearsal(ctx, data, allowed + general, probe)
    ctx.log({"withheld_examples": len(origins) + len(general) - len(saved)})
    rows = [
        {"origin": origins[x], "task": x.student.user, "code": x.answer}
        for x in saved
        if x in origins
    ]
    ctx.log_samples(rows)
    for origin in ("documented", "proposed", "varied"):
        ctx.log({f"{origin}_examples": sum(row["origin"] == origin for row in rows)})
    if withheld := len(origins) - len(allowed):
        ctx.note(f"{withheld} examples were withheld, since they quote a test task.")
    for package, own in zip(packages, made, strict=True):
        if own.broken:
            shown = listing(own.broken, 3, "; ")
            ctx.note(f"Examples in {package.name}'s documentation fail, and are left out: {shown}.")
        elif not own.documented:
            ctx.note(
                f"No example was found in {package.name}'s documentation. Add some: a sentence "
                "that states a task, then a fenced block of Python that calls the package."
            )
