"""The files of the editing benchmarks, as records.

KnowEdit     arXiv 2401.01286
zsRE         in the form of the MEND paper, arXiv 2110.11309
CounterFact  in the form of the ROME paper, arXiv 2202.05262
MQuAKE       arXiv 2305.14795: each case has some rewrites, and a question that chains them
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from retentia.components.data.columns import Columns
from retentia.components.data.messages import DataError, Note, listing, on_lines, quoted
from retentia.components.data.records import MultiHop, Probe, Record, normalised, statement
from retentia.components.data.table import Row

# `ground_truth` and `cond` give the answer before the edit. They are expected, and not used.
KNOWEDIT_COLUMNS = Columns(
    required=("prompt", "target_new"),
    optional=(
        "subject",
        "rephrase_prompt",
        "rephrase",
        "portability",
        "locality",
        "ground_truth",
        "cond",
    ),
)


def knowedit_edits(rows: Sequence[Row], note: Note) -> list[Record]:
    """One edit per row. A list of answers is an answer followed by its aliases."""
    blank: list[Row] = []

    def probes(row: Row, facet: str) -> tuple[Probe, ...]:
        found = []
        for item in _knowedit_probes(row, facet):
            question, answers = item.optional("prompt"), item.texts("ground_truth")
            if question and answers:
                found.append(Probe(question, tuple(dict.fromkeys(answers))))
            else:
                blank.append(row)  # the published files have a few, so they cannot be refused
        return tuple(found)

    edits = []
    for row in rows:
        answer, *aliases = dict.fromkeys(row.at_least_one("target_new"))
        edits.append(
            Record(
                question=row.required("prompt"),
                answer=answer,
                aliases=tuple(aliases),
                subject=row.optional("subject"),
                paraphrases=row.texts("rephrase_prompt") + row.texts("rephrase"),
                portability=probes(row, "portability"),
                locality=probes(row, "locality"),
            )
        )
    if blank:
        path, lines = blank[0].path, sorted({row.line for row in blank})
        note(
            f"{path.name}: left out {len(blank)} of the portability and locality probes "
            f"for lack of a prompt or an answer (see {on_lines(lines, path)})."
        )
    return edits


def _knowedit_probes(row: Row, facet: str) -> Iterator[Row]:
    """The probes of all the facet's groups, such as `Reasoning` and `Subject_Aliasing`."""
    groups = row.cells.get(facet) or {}
    for group in groups.values() if isinstance(groups, dict) else [groups]:
        for item in group if isinstance(group, list) else [group]:
            if item is None:
                continue
            if not isinstance(item, dict) or not {"prompt", "ground_truth"} <= item.keys():
                shape = '{"Group": [{"prompt": "…", "ground_truth": "…"}]}'
                raise row.error(f"{facet!r} is not in KnowEdit's form. Write it as {shape}.")
            yield Row(row.path, row.line, item)


# `pred` and `cond` give another model's answer before the edit. They are expected, and not used.
ZSRE_COLUMNS = Columns(
    required=("src", "alt"),
    optional=("subject", "rephrase", "answers", "loc", "loc_ans", "portability", "pred", "cond"),
)


def with_new_answer(rows: Sequence[Row], note: Note) -> list[Row]:
    """A record with an empty `alt` has nothing to teach."""
    path, kept = rows[0].path, [row for row in rows if row.texts("alt")]
    if not kept:
        raise DataError.at(path, None, "'alt' is empty in every record. Fill in the new answers.")
    if blank := [row.line for row in rows if not row.texts("alt")]:
        note(f"{path.name}: left out {on_lines(blank, path)}, where 'alt' is empty.")
    return kept


def zsre_edit(row: Row) -> Record:
    """`alt` is the answer to teach, and the first of `answers` the one that it replaces."""
    locality = []
    if row.texts("loc") or row.texts("loc_ans"):
        question = row.required("loc").removeprefix("nq question: ")
        locality.append(Probe(question, row.at_least_one("loc_ans")))
    return Record(
        question=row.required("src"),
        answer=row.required("alt"),
        subject=row.optional("subject"),
        paraphrases=row.texts("rephrase"),
        portability=_zsre_portability(row),
        locality=tuple(locality),
        former=next(iter(row.texts("answers")), None),
    )


def _zsre_portability(row: Row) -> tuple[Probe, ...]:
    if not (cells := row.cells.get("portability")):
        return ()
    if not isinstance(cells, dict):
        shape = '{"New Question": "…", "New Answer": "…"}'
        raise row.error(f"'portability' is not in zsRE's form. Write it as {shape}.")
    probe = Row(row.path, row.line, cells)
    return (Probe(probe.required("New Question"), probe.at_least_one("New Answer")),)


# The last four are expected, and not used.
COUNTERFACT_COLUMNS = Columns(
    required=("requested_rewrite",),
    optional=(
        "paraphrase_prompts",
        "neighborhood_prompts",
        "attribute_prompts",
        "generation_prompts",
        "case_id",
        "pararel_idx",
    ),
)

_REWRITE_SHAPE = (
    '{"prompt": "{} lies in", "subject": "…", "target_new": {"str": "…"}, '
    '"target_true": {"str": "…"}}'
)


def counterfact_edit(row: Row) -> Record:
    """The neighbourhood prompts become locality probes, whose answer is the former one."""
    edit = _requested_rewrite(_inside(row, "requested_rewrite"))
    former = (edit.former or "",)
    return replace(
        edit,
        paraphrases=row.texts("paraphrase_prompts"),
        locality=tuple(Probe(prompt, former) for prompt in row.texts("neighborhood_prompts")),
    )


def _requested_rewrite(rewrite: Row) -> Record:
    """A `requested_rewrite`, which MQuAKE has too."""
    template, subject = rewrite.required("prompt"), rewrite.required("subject")
    if "{}" not in template:
        raise rewrite.error("'prompt' has no {} for the subject. Write it as in \"{} lies in\".")
    return Record(
        question=template.replace("{}", subject),
        former=_inside(rewrite, "target_true").required("str"),
        answer=_inside(rewrite, "target_new").required("str"),
        subject=subject,
    )


def _inside(row: Row, key: str) -> Row:
    cells = row.cells.get(key)
    if not isinstance(cells, dict) or (key != "requested_rewrite" and not cells.get("str")):
        raise row.error(
            f"{key!r} is not in CounterFact's form. Write 'requested_rewrite' as {_REWRITE_SHAPE}."
        )
    return Row(row.path, row.line, cells)


# Of the optional keys, the first two are used.
MQUAKE_COLUMNS = Columns(
    required=("requested_rewrite", "questions", "new_answer"),
    optional=(
        "new_answer_alias",
        "new_single_hops",
        "case_id",
        "answer",
        "answer_alias",
        "answer_extended",
        "single_hops",
        "orig",
    ),
)


@dataclass(frozen=True)
class MQuAKECase:
    line: int
    rewrites: tuple[Record, ...]
    questions: tuple[str, ...]
    answers: tuple[str, ...]
    codes: tuple[str, ...]  # aliases that are not used
    hops: tuple[tuple[str, str], ...]  # each step's normalised question and answer


def read_case(row: Row) -> MQuAKECase:
    rewrites = tuple(map(_case_rewrite, _objects(row, "requested_rewrite")))
    if not rewrites:
        raise row.error("'requested_rewrite' is empty. Fill it in, or remove the case.")
    # Replies are searched for whole words in any case, so India's alias IN would match "in".
    aliases = row.texts("new_answer_alias")
    codes = tuple(x for x in aliases if len(x) <= 3 and x.isascii() and x.isalpha())
    answers = (row.required("new_answer"), *(alias for alias in aliases if alias not in codes))
    hops = tuple(
        (normalised(hop.required("question")), normalised(hop.required("answer")))
        for hop in _objects(row, "new_single_hops")
    )
    return MQuAKECase(row.line, rewrites, row.at_least_one("questions"), answers, codes, hops)


def case_edits(
    cases: Sequence[MQuAKECase], keep_last: bool, note: Note
) -> list[tuple[int, Record]]:
    """The rewrites with their lines. One that an earlier case has taught is not repeated.

    A case's question goes to the last of its rewrites to be taught, so that a sequence is asked it
    only when it has them all.
    """
    cases = _consistent(cases, note) if keep_last else cases
    records: list[tuple[int, Record]] = []
    latest: dict[str, int] = {}  # by question
    for case in cases:
        own = {}
        for rewrite in case.rewrites:
            at = latest.get(question := normalised(rewrite.question))
            if at is None or statement(records[at][1]) != statement(rewrite):
                latest[question] = len(records)
                records.append((case.line, rewrite))
            own[latest[question]] = replace(records[latest[question]][1], multi_hop=())
        line, last = records[position := max(own)]
        others = tuple(edit for at, edit in own.items() if at != position)
        asked = MultiHop(case.questions, case.answers, others)
        records[position] = line, replace(last, multi_hop=(*last.multi_hop, asked))
    total = sum(len(case.rewrites) for case in cases)
    note(f"{len(cases)} cases with {total} rewrites give {len(records)} records, without repeats.")
    taught = dict(statement(edit) for _, edit in records)
    if crossed := [x.line for x in cases if any(taught.get(q, a) != a for q, a in x.hops)]:
        note(
            f"another case rewrites a step of the case on {on_lines(crossed)}. They are scored as "
            "published, but a model that holds both should give another answer."
        )
    if codes := list(dict.fromkeys(quoted(code) for case in cases for code in case.codes)):
        note(f"aliases of up to three letters would match common words: left out {listing(codes)}.")
    return records


def _consistent(cases: Sequence[MQuAKECase], note: Note) -> list[MQuAKECase]:
    """Without the cases that a later one in the file contradicts."""
    ordered = sorted(cases, key=lambda case: case.line)
    last = dict(statement(rewrite) for case in ordered for rewrite in case.rewrites)
    stale = [any(last[q] != a for q, a in map(statement, case.rewrites)) for case in cases]
    if dropped := sorted(case.line for case, old in zip(cases, stale, strict=True) if old):
        note(f"keep_last left out the case on {on_lines(dropped)}, contradicted further down.")
    return [case for case, old in zip(cases, stale, strict=True) if not old]


def _case_rewrite(row: Row) -> Record:
    """The question is taught, and the sentence to complete is its paraphrase."""
    edit = replace(_requested_rewrite(row), context=row.optional("fact_new_uns"))  # AKEW's prose
    question = row.optional("question")
    return replace(edit, question=question, paraphrases=(edit.question,)) if question else edit


def _objects(row: Row, key: str) -> Iterator[Row]:
    items = row.cells.get(key) or []
    for item in items if isinstance(items, list) else [items]:
        if not isinstance(item, dict):
            raise row.error(f"{key!r} is not in MQuAKE's form. Write it as a list of objects.")
        yield Row(row.path, row.line, item)
