"""The stage `data.statements`."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import NonNegativeInt, PositiveInt

from retentia.components.data.edits import save_written
from retentia.components.data.facts import read_statements
from retentia.components.data.messages import listing, on_lines, quoted
from retentia.components.data.records import Record, normalised
from retentia.components.models.precision import Dtype
from retentia.orchestration import Context, stage
from retentia.pipelines.families import CachedModel
from retentia.pipelines.second_model import SecondModel

_NO_FACT: Sequence[Record | None] = [None]  # a statement without questions has a sample too


@stage(cpu="auto", gpu="auto")
def statements(
    ctx: Context,
    model: Path,
    *,
    path: Path,
    count: PositiveInt | None = None,
    offset: NonNegativeInt = 0,
    columns: dict[str, str] | None = None,
    sheet: str | None = None,
    questions: PositiveInt = 3,
    proposals: NonNegativeInt = 6,
    written_by: SecondModel = None,
    dtype: Dtype = "auto",
) -> None:
    """Write questions for the facts that come as statements, which `data.edits` then hands on.

    A statement is a line of a text file without its bullet, a string in a JSON list, or a row that
    has only a `context`. Headings are skipped, and a line that is a question is refused. `count`
    and `offset` count statements, and not their questions. The samples hold every question.

    Rules of English grammar write the question that is taught. They find each clause's subject and
    verb, and put a question word in the place of a name, a number, a time, a reason or the verb's
    object. So an answer is always words of the statement. A later phrase such as "in 1987" stays in
    the question only if it narrows it, if the clause is negated, or if another statement would
    otherwise give a second answer. What someone says or believes stays one answer.

    The writer proposes other wordings, and answers each with the statement in view. A proposal
    counts only if its answer is a span of the statement that the question lacks, and if it brings
    in no name, number or negation, and at most two other words. The wording that differs most from
    the taught one is held out as the paraphrase. Where grammar finds nothing, the writer's own
    questions are taught, and a larger writer may add some for further parts. They must keep the
    statement's words of denial, doubt and condition.

    Limits:

    - Grammar can misread a clause inside a subject, or a noun that could be the verb. A sentence in
      another language gets English questions from the writer, or none.
    - A pronoun means the subject before it on its line, if nothing else there fits. So "Pia hired
      Milo. He lives in Orm" gives no question about the second sentence, and a note names the line.
    - A remark in brackets, or a clause after a comma, may be left out. Nothing is asked about a
      sentence that ends by taking itself back, as with ", which is false".

    Args:
        model: It proposes wordings, unless `written_by` names another.
        path: As for `data.edits`, and so are `count`, `offset`, `columns` and `sheet`.
        count: How many records to take.
        offset: How many to skip first.
        columns: The file's own headers, as in `{context: Satz}`.
        sheet: The worksheet to read.
        questions: The most per statement. Each asks for another part, and is a record to teach.
        proposals: Questions that the model proposes per statement. Those that fail a check go.
        written_by: A model that proposes in place of `model`: a hub name, a folder, or an
            OpenAI-compatible endpoint as `{url: …, model: …, key_variable: …}`.
        dtype: `auto` is bfloat16 on a GPU that has it, and else float32.
    """
    from retentia.components.data.clauses import has_unclear_pronoun
    from retentia.components.families.document.parts import sentences
    from retentia.components.families.facts.statements import as_facts, draft_questions
    from retentia.pipelines.rehearsing import cached_writer, named_writer

    found = read_statements(path, count=count, offset=offset, columns=columns, sheet=sheet)
    given, named = [x for _, x in found], named_writer(ctx, written_by, model, dtype)
    writer = cached_writer(ctx, named) if named else CachedModel.of(ctx, model, dtype)
    drafts = writer.each(draft_questions, given, questions, proposals, trusted=bool(named))
    facts = list(as_facts(given, drafts))
    save_written(dict(zip(given, facts, strict=True)), ctx.output)

    rows = [
        {
            "line": line,
            "statement": statement.text,
            "question": fact and fact.question,
            "answer": fact and fact.answer,
            "held_out": fact and next(iter(fact.paraphrases), None),
        }
        for (line, statement), own in zip(found, facts, strict=True)
        for fact in own or _NO_FACT
    ]
    unused = [x for x, own in zip(found, facts, strict=True) if not own]
    ctx.log({"statements": len(found), "statements_unused": len(unused)})
    ctx.log_samples(rows)
    if rows:
        shown = [{x: str(row[x] or "") for x in ("question", "answer", "held_out")} for row in rows]
        ctx.show("The first questions that were written", [x for x in shown if x["question"]][:12])
    asked = [(normalised(x.question), normalised(x.answer)) for own in facts for x in own]
    if len(set(asked)) > len(dict(asked)):
        ctx.note(
            "Some statements give the same question with different answers. If both hold, join "
            "them in one sentence. If the later one is a correction, set `keep_last`, or edit in "
            "sequence."
        )
    used = [x for x, own in zip(found, facts, strict=True) if own]
    if unclear := [line for line, x in used if has_unclear_pronoun(sentences(x.text))]:
        ctx.note(
            f"{path.name}: on {on_lines(unclear, path)}, it is not plain whom a pronoun means, so "
            "its clause may not be taught. Write the name in its place."
        )
    if unused:
        named_lines = [f"{on_lines([line], path)} ({quoted(x.text)})" for line, x in unused]
        ctx.note(
            f"{path.name}: no question could be written for {len(unused)} of {len(found)} "
            f"statements, which are neither taught nor scored: {listing(named_lines, 20, '; ')}. "
            "Write each as a plain sentence that names its subject, or give it a question and an "
            "answer in a table."
        )
