"""The stage `cortex.rehearse`."""

from dataclasses import asdict, fields
from pathlib import Path
from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from retentia.components.data.attributes import parse_attributes
from retentia.components.data.edits import load_edits
from retentia.components.data.examples import Origin, numbered
from retentia.components.data.records import taught
from retentia.components.data.surroundings import parse_surroundings
from retentia.components.data.table import read_lines
from retentia.components.evaluation.endpoint import Endpoint
from retentia.components.families.facts.settings import RehearsalSettings, TeacherForm
from retentia.components.models.precision import Dtype
from retentia.orchestration import Context, shipped_file, stage
from retentia.pipelines.families import GENERIC, PROBE, CachedModel, Temperature, check_questions
from retentia.pipelines.second_model import SecondModel

DEFAULT = RehearsalSettings()
ATTRIBUTES, CHATS = shipped_file("attributes.txt"), shipped_file("chats.txt")


def _check(generic: Path, probe: Path, attributes: Path | None, chats: Path | None) -> None:
    check_questions(generic, probe)
    for path, parse in ((attributes, parse_attributes), (chats, parse_surroundings)):
        if path:
            parse(read_lines(path, lambda _: None), path)


@stage(check=_check, cpu="auto", gpu="auto")
def rehearse(
    ctx: Context,
    model: Path,
    edits: Path,
    *,
    contexts: Literal["separate", "joint", "sequential"] = "separate",
    questions: PositiveInt = DEFAULT.questions,
    recasts: NonNegativeInt = DEFAULT.recasts,
    proposals: NonNegativeInt = DEFAULT.proposals,
    temperature: Temperature = DEFAULT.temperature,
    same_subject: NonNegativeInt = DEFAULT.same_subject,
    other_subjects: NonNegativeInt = DEFAULT.other_subjects,
    follow_ups: NonNegativeInt = DEFAULT.follow_ups,
    fragments: NonNegativeInt = DEFAULT.fragments,
    nearby_tokens: PositiveInt = DEFAULT.nearby_tokens,
    given_answers: bool = DEFAULT.given_answers,
    teacher: TeacherForm = DEFAULT.teacher,
    retries: NonNegativeInt | None = DEFAULT.retries,
    answer_tokens: PositiveInt = DEFAULT.answer_tokens,
    attributes: Path | None = ATTRIBUTES,
    chats: Path | None = CHATS,
    generic: Path = GENERIC,
    generic_tokens: PositiveInt = 16,
    probe: Path = PROBE,
    written_by: SecondModel = None,
    seed: NonNegativeInt = DEFAULT.seed,
    dtype: Dtype = "auto",
    server: Endpoint | None = None,
) -> None:
    """Have the model anticipate questions about each fact, and answer them with the fact in view.

    It writes `examples.jsonl`. The teacher sees a record's question and answer, after its `context`
    if it has one. Three forms of prompt are tried, and each fact takes the first that gets its own
    question right. The first is a transcript begun in the model's own reply, which a small model
    follows far better than an instruction. A right reply is cut to one line and ends the turn. A
    wrong one is left out. Without a `subject`, it is guessed from quotes, capitals or the last noun
    phrase.

    A fact takes the wordings of a line of `attributes` only if its question has no telling word
    that the line lacks, so "the father of the wife of X" takes none. Its siblings, the questions of
    `same_subject`, come from the lines that share no wording with it, and from its own question
    with one noun replaced. A sibling that another record teaches is dropped. A paraphrase by the
    model must name the subject, keep numbers, negations and the kind of question word, and not give
    the answer away. Only a writer from `written_by` may bring in new words.

    Under `retries`, the model's pairs take the place of the record's own question and its
    rewordings. The whole reply is trained on without being matched to the answer, so a wrong one
    can be taught.

    Unless `contexts` is `joint`, each record is rehearsed from a seed tied to its question and
    stored by itself, so adding or reordering records generates only the new ones. Under
    `sequential`, a record's examples are kept from its own tests and those of earlier records, but
    can meet a later record's by chance. Two records that answer one question differently lose the
    rewordings that they share.

    Args:
        model: The model that will be edited.
        edits: The facts, from `data.edits`.
        contexts: `separate` shows the teacher one record's context at a time, and `joint` all of
            them. `sequential` is separate too, and lets no record's examples depend on a later
            record, so that `edit.sequential` can supersede facts and be extended.
        questions: The most questions per fact: its own, the model's, then templated rewordings.
        recasts: Further questions per fact: other wordings of the attribute that it asks for.
        proposals: Questions that the model proposes per fact. Those that drift are left out.
        temperature: For sampling questions. Answers are greedy.
        same_subject: Prompts per fact that ask something else about its subject. They keep the
            original model's replies. Half are the wordings of other attributes that are most like
            the fact's, which are asked bare and keep one token.
        other_subjects: Questions per fact that are worded like its own, about a similar name or
            another one. They too keep the original's replies.
        follow_ups: Turns per fact that come after its question and answer. They too keep the
            original's replies.
        fragments: Prompts per fact that mention its subject and ask for nothing, such as search
            words or a begun sentence. They too keep the original's replies.
        nearby_tokens: How much is kept of those replies. It should reach past the place where
            an answer would stand, or the fact spreads to that place.
        given_answers: Where the teacher misses the answer, train on the given one. That lifts
            CR's numerator alone, so report CR without it.
        teacher: How the fact is shown. `auto` takes the form of prompt that the model follows.
            `system` is the Cortex paper's: a sentence in a system message, which overrides what
            the model knew. Give `eval.consolidation` the same.
        retries: With a number, the fact's `questions` are the paper's: the model writes each with
            its answer, and writes it again, so many times at most, if the original model finds
            that it misses the fact or mentions the context. Then a try is taken at random.
        answer_tokens: The longest answer under `retries`.
        attributes: A file that says which wordings ask the same about a subject. Null for none.
        chats: A file of system prompts, earlier turns and casual text to set the questions in.
            Null asks each bare.
        generic: A text file with a question on each line. They keep the original's replies.
        generic_tokens: How much of those replies is kept.
        probe: The evaluation's retention probe, read only to keep its questions out.
        written_by: A model that writes the questions in place of `model`: a hub name, a folder,
            or an OpenAI-compatible endpoint as `{url: …, model: …, key_variable: …}`.
        seed: Decides the sampled and the templated questions.
        dtype: `auto` is bfloat16 on a GPU that has it, and else float32.
        server: An OpenAI-compatible server of `model`, as `{url: …, model: …}`, which then replies.
    """
    options = dict(locals())
    for name, path in (("attributes", attributes), ("chats", chats)):
        options[name] = read_lines(path, ctx.note) if path else ""
    settings = RehearsalSettings(**{x.name: options[x.name] for x in fields(DEFAULT)})

    from retentia.components.families.facts.rehearsal import (
        Coverage,
        rehearse_facts,
        without_taught,
    )
    from retentia.components.families.facts.teacher import jointly
    from retentia.pipelines.rehearsing import generic_examples, named_writer, save_rehearsal

    records, original = load_edits(edits), CachedModel.of(ctx, model, dtype, server)
    origin = Origin(
        taught(records),
        asdict(settings),
        contexts == "joint",
        contexts == "sequential",
        tuple(x.subject for x in records),
    )
    facts = [record.without_tests() for record in records]
    writer = named_writer(ctx, written_by, model, dtype)
    made = original.each(
        rehearse_facts, jointly(facts) if origin.joint else facts, settings, writer
    )
    groups = without_taught(facts, made, settings, sequential=origin.sequential)
    examples = numbered(groups) + generic_examples(
        original, generic, generic_tokens, settings.chats
    )
    coverage = Coverage(records, made, save_rehearsal(ctx, edits, examples, probe, origin=origin))
    ctx.log(coverage.counts())
    ctx.log_samples(coverage.samples())
    for note in coverage.notes(given_answers):
        ctx.note(note)
