"""The KnowEdit benchmark's records (arXiv 2401.01286) as edits."""

from collections.abc import Iterator, Sequence

from retentia.components.data.columns import Columns
from retentia.components.data.messages import Note, on_lines
from retentia.components.data.records import Probe, Record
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
        for item in _items(row, facet):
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


def _items(row: Row, facet: str) -> Iterator[Row]:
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
