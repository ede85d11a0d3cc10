"""CounterFact's records, in the form of the ROME paper (arXiv 2202.05262), as edits."""

from dataclasses import replace

from retentia.components.data.columns import Columns
from retentia.components.data.records import Probe, Record
from retentia.components.data.table import Row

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

_SHAPE = (
    '{"prompt": "{} lies in", "subject": "…", "target_new": {"str": "…"}, '
    '"target_true": {"str": "…"}}'
)


def counterfact_edit(row: Row) -> Record:
    """The neighbourhood prompts become locality probes, whose answer is the former one."""
    edit = rewrite_edit(_inside(row, "requested_rewrite"))
    former = (edit.former or "",)
    return replace(
        edit,
        paraphrases=row.texts("paraphrase_prompts"),
        locality=tuple(Probe(prompt, former) for prompt in row.texts("neighborhood_prompts")),
    )


def rewrite_edit(rewrite: Row) -> Record:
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
            f"{key!r} is not in CounterFact's form. Write 'requested_rewrite' as {_SHAPE}."
        )
    return Row(row.path, row.line, cells)
