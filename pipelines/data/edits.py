"""The stage `data.edits`."""

from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import Field

from retentia.components.data.edits import load_written, save_records
from retentia.components.data.facts import read_edits, read_statements
from retentia.components.data.messages import DataError
from retentia.components.data.records import Record
from retentia.orchestration import Context, stage


def _check(
    path: Path,
    count: int | None,
    offset: int,
    columns: dict[str, str] | None = None,
    sheet: str | None = None,
    unlike: Path | None = None,
) -> None:
    def unwritten(statement: Record) -> list[Record]:
        return [statement]

    read_edits(
        path,
        count=count,
        offset=offset,
        columns=columns,
        sheet=sheet,
        unlike=unlike,
        written=unwritten,
        note=lambda _: None,  # the run gives them
    )


def _inputs(
    path: Path, count: int | None, offset: int, columns: dict[str, str] | None, sheet: str | None
) -> list[str]:
    if not path.exists():  # planning does not download a URL
        return ["statements?"]
    stamp, headers = path.stat().st_mtime_ns, tuple((columns or {}).items())
    return ["statements"] if _has_statements(path, stamp, count, offset, headers, sheet) else []


@cache  # each trial of a sweep asks
def _has_statements(
    path: Path,
    stamp: int,
    count: int | None,
    offset: int,
    columns: tuple[tuple[str, str], ...],
    sheet: str | None,
) -> bool:
    try:
        found = read_statements(
            path, count=count, offset=offset, columns=dict(columns), sheet=sheet
        )
    except DataError:  # the check reports it
        return False
    return bool(found)


@stage(check=_check, inputs=_inputs)
def edits(
    ctx: Context,
    statements: Path | None = None,
    *,
    path: Path,
    count: Annotated[int, Field(ge=1)] | None = None,
    offset: Annotated[int, Field(ge=0)] = 0,
    seed: int | None = None,
    keep_last: bool = False,
    columns: dict[str, str] | None = None,
    sheet: str | None = None,
    unlike: Path | None = None,
) -> None:
    """Read the facts to teach from a table, a text file of statements, chats or a benchmark's file.

    It logs `records`, and a sample for each with `question`, `answer`, `paraphrase`, `subject` and
    `context`. A file's format is recognised by its keys, and a note names the keys that are not
    used.

    Tables may use these synonyms, of which only one may be present for a column:

    - `question`: `prompt`, `query`, `input`, `instruction`, `questions`, `q`. Beside a question,
      `input` is the rest of it, as in Alpaca.
    - `answer`: `target`, `response`, `output`, `completion`, `answers`, `a`, `target_new`,
      `new_answer`, `ans`.
    - `paraphrase`: `paraphrases`, `rephrase`, `rephrase_prompt`.
    - `subject`, `context` and `aliases`: `entity`, `passage` and `alias`. In a table of statements,
      `context` may also be `statement`, `fact`, `sentence` or `text`.
    - `locality_prompt` and `locality_ground_truth`: `loc` and `loc_ans`. Both kinds of probe may
      end in `_question` and `_answer`.

    In JSON, `paraphrase` and `aliases` may be lists, and so may `answer`, whose further items are
    aliases. Lists of probes and of their answers go in pairs. Records may lie in lists under
    `data`, `paragraphs`, `qas`, `questions`, `instances`, `examples` or `records`, and then share
    the keys of the objects around them, which covers SEAL's passages and Self-Instruct's tasks.

    Other formats become records as follows:

    - Chats are `messages`, ShareGPT's `conversations`, a bare list of messages, or TRL's `prompt`
      and `completion`. Each answered turn is a fact, and is asked without the earlier turns. A note
      names what is left out, such as system messages and reasoning. A chat with a picture, a tool
      call, a reply of `weight` 0 or no reply is refused.
    - SQuAD, nested or flat: the paragraph is the context, the first answer is taught, and the
      others are aliases. Unanswerable questions are left out.
    - KnowEdit (arXiv 2401.01286) and CKnowEdit (arXiv 2409.05806): `prompt` and `target_new` are
      taught, `rephrase_prompt` is the paraphrase, and all groups of `portability` and of `locality`
      are pooled. `target_old` is the former answer. The record's `ground_truth` and `cond` are not
      used. The reader is tested on the zsRE test set and the WikiData counterfact training set.
    - WikiBigEdit (arXiv 2503.05683): `update` and `ans` are taught, and a record without either is
      left out. `rephrase` and `personas` are paraphrases, `loc` is a locality probe and `mhop` a
      portability probe.
    - zsRE in MEND's form (arXiv 2110.11309): `src` and `alt` are taught, and a record with an empty
      `alt` is left out. `loc` is a locality probe, without its prefix `nq question: `, and
      `answers` is the former answer. A `portability` entry is read too.
    - CounterFact (arXiv 2202.05262): `requested_rewrite` is taught, and `target_true` is the former
      answer. `paraphrase_prompts` are paraphrases, and `neighborhood_prompts` are locality probes
      whose right answer is the former one. AKEW's `fact_new_uns` is the context. Attribute and
      generation prompts are not used.
    - MQuAKE (arXiv 2305.14795), tested on AKEW's variant: each rewrite's `question` is taught, and
      its `prompt` is the paraphrase. A rewrite that cases share is taught once. A case's
      `questions` are its `multi_hop` item, which is asked after its last rewrite. `keep_last`
      leaves out a case that a later one contradicts. A case whose chain another case rewrites is
      named in a note and scored as published. Aliases of up to three letters are left out, since
      India's `IN` would match "in".

    The output holds `edits.jsonl`, with a record on each line, and `edits.json`, with the format's
    version and the count. A stage of your own opens it with `load_edits`.

    Args:
        statements: Their questions, from `data.statements`. It is taken only if there are any.
        path: A CSV, TSV, JSON, JSON Lines, Parquet or xlsx file with the columns question and
            answer, and optionally paraphrase, subject, context and aliases; or a file of
            Alpaca, `messages`, ShareGPT, SQuAD, KnowEdit, CKnowEdit, WikiBigEdit, zsRE,
            CounterFact, MQuAKE or AKEW. A row with only a context is a statement, and so is each
            line of a text file without a header.
        count: How many records to take; all by default. More than there are is an error. In
            MQuAKE, count, offset and seed go by whole cases.
        offset: How many records to skip first: offset 10 with count 10 is records 11 to 20.
        seed: Shuffles the selected records. By default they keep the file's order.
        keep_last: Where selected records ask the same question, keep the file's last. A batch
            refuses records that contradict each other.
        columns: The file's header for columns that it names otherwise, as in `{question: Frage}`.
        sheet: The worksheet to read, where several have the columns.
        unlike: A file of facts, such as those that settings were chosen on. Records that share a
            subject or a question with it are left out, before `offset` and `count` apply.
    """
    records = read_edits(
        path,
        count=count,
        offset=offset,
        seed=seed,
        keep_last=keep_last,
        columns=columns,
        sheet=sheet,
        unlike=unlike,
        written=load_written(statements).__getitem__ if statements else None,
        note=ctx.note,
    )
    save_records(records, ctx.output)
    ctx.log({"records": len(records)})
    ctx.log_samples(
        [
            {
                "question": record.question,
                "answer": record.answer,
                "paraphrase": record.paraphrases[0] if record.paraphrases else None,
                "subject": record.subject,
                "context": record.context,
            }
            for record in records
        ]
    )
