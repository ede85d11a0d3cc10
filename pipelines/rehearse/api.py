"""The stage `rehearse.api`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from retentia.components.data.examples import Example
from retentia.components.evaluation.sandbox import Limits, RunCode
from retentia.components.families.api.reader import load_packages
from retentia.components.models.precision import Dtype
from retentia.orchestration import Context, stage
from retentia.pipelines.families import GENERIC, PROBE, CachedModel, Temperature, check_questions
from retentia.pipelines.second_model import SecondModel


@stage(check=check_questions, cpu="auto", gpu="auto")
def api(
    ctx: Context,
    model: Path,
    data: Path,
    *,
    run_code: RunCode = False,
    proposals: NonNegativeInt = 24,
    variations: NonNegativeInt = 48,
    nearby: NonNegativeInt = 16,
    temperature: Temperature = 1.0,
    reply_tokens: PositiveInt = 64,
    seconds: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 3.0,
    memory_mb: PositiveInt = 1024,
    generic: Path = GENERIC,
    generic_tokens: PositiveInt = 16,
    probe: Path | None = PROBE,
    written_by: SecondModel = None,
    seed: NonNegativeInt = 0,
    dtype: Dtype = "auto",
) -> None:
    """Have the model propose tasks for each package, and solve them with its documentation in view.

    The samples show what is taught. An example has one of four origins:

    - `documented`: a fenced or indented block of Python that calls the package, with the paragraph
      or heading before it as its task.
    - `proposed`: a task of the model's. Its solution stays if it calls the expected functions with
      the task's values.
    - `varied`: one of those with other words and numbers, changed alike in task and code. Text that
      the documentation sets in backticks is taken for a fixed choice, and stays.
    - `nearby`: a task without the package's name, which keeps the original's reply.

    Nothing checks that an example's result is right. An example that quotes a test task is
    withheld, but one that asks the same in other words is not found.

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
        written_by: A model that writes the tasks in place of `model`: a hub name, a folder,
            or an OpenAI-compatible endpoint as `{url: …, model: …, key_variable: …}`.
        seed: Decides the sampled tasks and the variations.
        dtype: `auto` is bfloat16 on a GPU that has it, and else float32.
    """
    from retentia.components.families.api.programs import wordings
    from retentia.components.families.api.rehearsal import RehearsalSettings, rehearse_package
    from retentia.pipelines.rehearsing import generic_examples, named_writer, save_rehearsal

    tested, teacher = load_packages(data), CachedModel.of(ctx, model, dtype)
    limits = Limits(seconds, memory_mb, run_code != "unconfined") if run_code else None
    settings = RehearsalSettings(
        proposals, variations, nearby, temperature, reply_tokens, seed, limits
    )
    writer = named_writer(ctx, written_by, model, dtype)
    origins: dict[Example, str] = {}
    for record, (package, _) in enumerate(tested):
        made = teacher.call(rehearse_package, package, settings, writer)
        for origin in ("documented", "proposed", "varied", "nearby"):
            origins |= {replace(x, record=record): origin for x in getattr(made, origin)}
        for note in made.notes(package):
            ctx.note(note)
    examples = [*origins, *generic_examples(teacher, generic, generic_tokens)]
    tests = [text for package, own in tested for x in own for text in wordings(package, x.task)]
    saved = [x for x in save_rehearsal(ctx, data, examples, probe, tests) if x in origins]
    ctx.log_samples({"origin": origins[x], "task": x.student.user, "code": x.answer} for x in saved)
    for origin in ("documented", "proposed", "varied"):
        ctx.log({f"{origin}_examples": sum(origins[x] == origin for x in saved)})
    if withheld := len(origins) - len(saved):
        ctx.note(f"{withheld} examples were withheld, since they quote a test task or the probe.")
