"""From edits and their rehearsal to what an editor may see."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from retentia.components.data.examples import Example, load_examples, load_origin
from retentia.components.data.records import Record, taught
from retentia.components.editing.interface import Case


def gather_cases(
    edits: Sequence[Record], rehearsal: Path | None, protocol: str
) -> tuple[list[Case], list[Example]]:
    """A case per edit, and the generic examples."""
    own: dict[int | None, list[Example]] = defaultdict(list)
    if rehearsal is not None:
        for example in load_examples(rehearsal):
            own[example.record].append(example)
        origin = load_origin(rehearsal)
        if origin and origin.facts != taught(edits):
            raise ValueError(
                "The rehearsal was made from other records than `edits` holds. "
                "Point both stages at the same data.edits stage."
            )
        if origin:
            origin.check_protocol(protocol)
    cases = [Case(i, edit.without_tests(), tuple(own[i])) for i, edit in enumerate(edits)]
    return cases, own[None]
