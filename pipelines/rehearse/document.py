"""The stage `rehearse.document`."""

from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Literal, NamedTuple

from pydantic import NonNegativeInt, PositiveInt

from retentia.components.data.edits import load_materials
from retentia.components.data.holdout import without_held_out
from retentia.components.data.messages import listing, quoted
from retentia.components.data.probes import read_probes
from retentia.components.data.records import Record
from retentia.components.data.surroundings import parse_surroundings
from retentia.components.data.table import read_lines
from retentia.components.families.document.cards import (
    CARDS_FILE,
    UNRELATED_TOKENS,
    Card,
    card_examples,
    cards_in,
    coverage,
    least_covered,
    read_cards,
    save_cards,
    turn_end,
)
from retentia.components.families.document.chats import in_chats, recitations, unrelated_chats
from retentia.components.families.document.parts import load_questions, save_questions
from retentia.components.families.document.practice import (
    KEPT_TOKENS,
    NAMESAKE_TOKENS,
    Placing,
    as_people_ask,
    general_turns,
    lookalikes,
    namesakes,
    practice_examples,
    unrelated_prompts,
)
from retentia.components.families.document.templates import garbled
from retentia.components.models.precision import Dtype
from retentia.orchestration import Context, shipped_file, stage
from retentia.pipelines.families import GENERIC, PROBE, CachedModel, check_questions
from retentia.pipelines.second_model import SecondModel

CHATS = shipped_file("chats.txt")


class _Counts(NamedTuple):
    questions: int
    keywords: int
    unrelated: int
    unrelated_per_answer: int


_USUAL = {"passage": _Counts(14, 32, 2000, 0), "teacher": _Counts(4, 28, 400, 3)}


def _check(corrected: Path | None, chats: Path, generic: Path, probe: Path) -> None:
    check_questions(generic, probe)
    parse_surroundings(read_lines(chats, lambda _: None), chats)
    if corrected:
        read_cards(corrected, None, lambda text: None)


@stage(check=_check, cpu="auto", gpu="auto")
def document(
    ctx: Context,
    model: Path,
    data: Path,
    writer: Path | None = None,
    *,
    answers: Literal["passage", "teacher"] = "passage",
    passage_words: PositiveInt = 45,
    free_words: NonNegativeInt = 0,
    questions: NonNegativeInt | None = None,
    keywords: NonNegativeInt | None = None,
    corrected: Path | None = None,
    held_out: NonNegativeInt = 3,
    unrelated: NonNegativeInt | None = None,
    chats: Path = CHATS,
    generic: Path = GENERIC,
    generic_tokens: PositiveInt = 40,
    probe: Path = PROBE,
    written_by: SecondModel = None,
    seed: NonNegativeInt = 0,
    dtype: Dtype = "auto",
) -> None:
    """Anticipate questions on a document, part by part, and write them to `rehearsal.csv`.

    A question that names something which the part does not is dropped. Some questions, on the
    document and unrelated ones alike, are set in a chat, so that only the last question tells
    whether an answer is due. With `teacher`, some are also asked of names that the document lacks,
    and keep the original's reply. `coverage` is the share of a part's content words that some
    taught answer has, and the samples list the others. In `rehearsal.csv`, a cell that a
    spreadsheet would run as a formula is written behind an apostrophe, which reading removes.

    Args:
        model: The model that will be edited.
        data: The parts, from `data.document`.
        writer: Another stage's model, to write the rehearsal where `written_by` names none.
        answers: `teacher` takes answers of up to 28 tokens that the model writes with the text in
            view: replies, as in the Cortex paper, and restatements, implications and summaries.
            Those whose words the text does not bear out are dropped, and clauses that no answer
            covers are taught as they stand. One with a denial or a condition is never cut, and may
            be longer. `passage` answers with runs of the document's own sentences, for `recite`.
        passage_words: The most words in a passage, unless one sentence has more.
        free_words: How many content words of a `teacher` answer may be new or out of the
            sentence's order. A 135M model uses them for falsehoods, so raise it for a larger one.
        questions: How many the model writes for each sentence. By default 4, or 14 for `passage`.
            A small model's often miss the sentence, so more of them can do harm.
        keywords: Templated questions for each answer, from a few of its words. By default 28 for
            an answer of usual length, or 32 for a `passage`.
        corrected: A `rehearsal.csv` of an earlier run, as you changed it. It is taken in place of
            a new one, and its answers are taught as they stand.
        held_out: Where `data` has no questions, how many to write for each part to score it on.
        unrelated: How many general questions the model writes, up to half of them on words of the
            document. They keep their replies. By default 3 for each answer and at least 400, or
            2,000 for `passage`.
        chats: A file of system prompts, earlier turns and casual text to set the questions in.
        generic: A text file with a question on each line. They keep the original's replies.
        generic_tokens: How much of those replies is kept.
        probe: The evaluation's retention probe, read only to keep its questions out.
        written_by: A model that writes the rehearsal in place of `model`: a hub name, a folder,
            or an OpenAI-compatible endpoint as `{url: …, model: …, key_variable: …}`.
        seed: Decides the questions.
        dtype: `auto` is bfloat16 on a GPU that has it, and else float32.
    """
    from retentia.components.families.document.answers import write_answers
    from retentia.components.families.document.rehearsal import (
        rehearse_unrelated,
        write_cards,
        write_tests,
        write_unrelated,
    )
    from retentia.components.models.folder import load_tokenizer
    from retentia.pipelines.rehearsing import (
        cached_writer,
        generic_examples,
        named_writer,
        save_rehearsal,
    )

    parts, student = load_materials("document", data), CachedModel.of(ctx, model, dtype)
    local = CachedModel.of(ctx, writer, dtype) if writer and writer != model else student
    named = named_writer(ctx, written_by, model, dtype)
    author = cached_writer(ctx, named) if named else local
    tokenizer, recites = load_tokenizer(model), answers == "passage"
    usual = _USUAL[answers]
    questions = usual.questions if questions is None else questions
    keywords = usual.keywords if keywords is None else keywords
    if corrected:
        cards = read_cards(corrected, len(parts), ctx.note)
    else:
        made = (
            author.each(write_cards, parts, questions, passage_words, seed)
            if recites
            else author.each(write_answers, parts, questions, free_words, seed)
        )
        cards = [replace(card, part=number) for number, own in enumerate(made) for card in own]
    if not (tests := load_questions(data)):
        tests = [test for own in author.each(write_tests, parts, held_out, seed) for test in own]
    end, asked = turn_end(tokenizer), [test.question for test in tests]
    around = parse_surroundings(read_lines(chats, ctx.note))
    taught = (card_examples if recites else practice_examples)(
        tokenizer, parts, cards, keywords, seed
    )
    allowed = without_held_out(taught, parts, read_probes(probe, lambda _: None), asked)
    given = recitations(allowed, end)  # so that no test question becomes an earlier turn
    kept = generic_examples(student, generic, generic_tokens)
    placing = Placing(around, given, general_turns(kept, end, seed), seed)
    placed = (
        in_chats(allowed, around, given, seed)
        if recites
        else as_people_ask(parts, allowed, placing)
    )
    taught = [*placed, *set(taught).difference(allowed)]
    if unrelated is None:
        unrelated = max(usual.unrelated, usual.unrelated_per_answer * len(cards))
    others = author.call(write_unrelated, "\n".join(part.text for part in parts), unrelated, seed)
    prompts, given = [*others, *garbled(kept, seed)], given if unrelated else []
    if recites:
        chatted = unrelated_chats(prompts, around, given, seed)
        kept += student.call(rehearse_unrelated, chatted, UNRELATED_TOKENS)
    else:
        chatted = unrelated_prompts(prompts, placing._replace(given=given))
        kept += student.call(rehearse_unrelated, chatted, KEPT_TOKENS)
        alike = lookalikes(parts, others[::2], placing)
        kept += student.call(rehearse_unrelated, list(alike), 1)
        renamed = namesakes(parts, placed, others, seed)
        kept += student.call(rehearse_unrelated, renamed, NAMESAKE_TOKENS)
    saved = save_rehearsal(ctx, data, [*taught, *kept], probe, asked)
    save_cards(cards, ctx.output)
    save_questions(tests, ctx.output)
    _report(ctx, parts, cards, cards_in(saved, cards, end))


def _report(ctx: Context, parts: list[Record], cards: list[Card], trained: list[Card]) -> None:
    if lost := [quoted(card.answer) for card in cards if card not in trained]:
        ctx.note(
            f"{len(lost)} answers are not taught, since they have no question that may be trained "
            f"on, or quote one of the probe's: {listing(lost, 3, '; ')}."
        )
    covered = list(coverage(parts, trained))
    ctx.log({"coverage": fmean(part.coverage for part in covered)}, percent=True)
    ctx.log_samples(part._asdict() for part in covered)
    ctx.show(f"The least covered parts of {CARDS_FILE}", least_covered(covered))
