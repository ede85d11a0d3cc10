"""The stage `cortex.rehearse`."""

from dataclasses import asdict, fields
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from retentia.components.data.edits import load_edits
from retentia.components.data.examples import Origin, save_origin
from retentia.components.data.probes import read_probes
from retentia.components.data.questions import read_questions
from retentia.components.data.records import taught
from retentia.components.families.facts.settings import RehearsalSettings
from retentia.components.models.precision import Dtype, choose_dtype
from retentia.orchestration import Context, shipped_file, stage
from retentia.pipelines.parts import memo_each

DEFAULT = RehearsalSettings()
GENERIC = shipped_file("generic-questions.txt")
PROBE = shipped_file("general-probe.csv")

Count = Annotated[int, Field(ge=1)]
CountOrZero = Annotated[int, Field(ge=0)]


def _check(generic: Path, probe: Path) -> None:
    read_questions(generic, lambda text: None)
    read_probes(probe, lambda text: None)


@stage(check=_check, cpu="auto", gpu="auto")
def rehearse(
    ctx: Context,
    model: Path,
    edits: Path,
    *,
    contexts: Literal["separate", "joint", "sequential"] = "separate",
    questions: Count = DEFAULT.questions,
    recasts: CountOrZero = DEFAULT.recasts,
    proposals: CountOrZero = DEFAULT.proposals,
    temperature: Annotated[float, Field(ge=0, allow_inf_nan=False)] = DEFAULT.temperature,
    same_subject: CountOrZero = DEFAULT.same_subject,
    other_subjects: CountOrZero = DEFAULT.other_subjects,
    fragments: CountOrZero = DEFAULT.fragments,
    nearby_tokens: Count = DEFAULT.nearby_tokens,
    given_answers: bool = DEFAULT.given_answers,
    generic: Path = GENERIC,
    generic_tokens: Count = 16,
    probe: Path = PROBE,
    seed: CountOrZero = DEFAULT.seed,
    dtype: Dtype = "auto",
) -> None:
    """Have the model anticipate questions about each fact, and answer them with the fact in view.

    Args:
        model: The model that will be edited.
        edits: The facts, from `data.edits`.
        contexts: `separate` shows the teacher one record's context at a time, and `joint` all of
            them. `sequential` is separate too, and lets no record's examples depend on a later
            record, so that `edit.sequential` can supersede facts and be extended.
        questions: The most questions per fact: its own, the model's, then rule-made rewordings.
        recasts: Further questions per fact, which set its key words into other forms of question.
        proposals: Questions that the model proposes per fact. Those that drift are left out.
        temperature: For sampling questions. Answers are greedy.
        same_subject: Prompts per fact that ask something else about its subject. They keep the
            original model's replies.
        other_subjects: Questions per fact that are worded like its own but have another subject.
            They too keep the original's replies.
        fragments: Prompts per fact that mention its subject and ask for nothing, such as search
            words or a begun sentence. They too keep the original's replies.
        nearby_tokens: How much is kept of those replies. It should reach past the place where
            an answer would stand, or the fact spreads to that place.
        given_answers: Where the teacher misses the answer, train on the given one. That lifts
            CR's numerator alone, so report CR without it.
        generic: A text file with a question on each line. They keep the original's replies.
        generic_tokens: How much of those replies is kept.
        probe: The evaluation's retention probe, read only to keep its questions out.
        seed: Decides the sampled and the rule-made questions.
        dtype: `auto` is bfloat16 where the device computes it natively.
    """
    options = locals()
    settings = RehearsalSettings(**{x.name: options[x.name] for x in fields(RehearsalSettings)})

    from retentia.components.data.examples import Example, save_examples
    from retentia.components.families.facts.rehearsal import (
        Rehearsed,
        assemble,
        rehearse_facts,
        rehearse_generic,
    )
    from retentia.components.families.facts.teacher import jointly
    from retentia.components.models.folder import load_model, load_tokenizer

    records, tokenizer = load_edits(edits), load_tokenizer(model)
    facts = [edit.without_tests() for edit in records]
    facts = jointly(facts) if contexts == "joint" else facts
    original = cache(lambda: load_model(model, device=ctx.device, dtype=dtype))

    def rehearse_missing(missing: list[int]) -> list[Rehearsed]:
        chosen, labels = [facts[i] for i in missing], [f"Record {i + 1}" for i in missing]
        return rehearse_facts(original(), tokenizer, chosen, labels, settings, ctx.progress)

    def answer_generic(_: list[int]) -> list[list[Example]]:
        return [rehearse_generic(original(), tokenizer, asked, generic_tokens, ctx.progress)]

    asked = read_questions(generic, ctx.note)
    shared = [model, str(choose_dtype(dtype, ctx.device))]
    rehearsed = memo_each(ctx, Rehearsed, [*shared, settings], facts, rehearse_missing)
    [kept] = memo_each(ctx, list[Example], [*shared, generic_tokens], [asked], answer_generic)
    probes = read_probes(probe, ctx.note)
    rehearsal = assemble(records, rehearsed, kept, probes, sequential=contexts == "sequential")
    save_examples(rehearsal.examples, ctx.output)
    stated = taught(records)
    save_origin(
        Origin(stated, asdict(settings), contexts == "joint", contexts == "sequential"), ctx.output
    )
    ctx.log(rehearsal.counts())
    ctx.log_samples(rehearsal.samples())
    for note in rehearsal.notes(given_answers):
        ctx.note(note)
