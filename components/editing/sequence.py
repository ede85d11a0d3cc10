"""The sequential protocol: one record at a time, each into the model that the last one left."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from retentia.components.data.examples import Example, load_examples, save_examples
from retentia.components.data.holdout import without_held_out
from retentia.components.data.records import Record
from retentia.components.editing.interface import Case, Editor
from retentia.components.editing.stored_edit import StoredEdit, read_edit, store_edit
from retentia.components.models.delta import merge_delta


class Part(Protocol):
    """What a stage's `ctx.memo` returns."""

    @property
    def done(self) -> bool: ...

    @property
    def folder(self) -> Path: ...

    def write(self) -> AbstractContextManager[Path]: ...


def edit_in_sequence(
    editor: Editor,
    edits: Sequence[Record],
    cases: Sequence[Case],
    generic: Sequence[Example],
    memo: Callable[..., Part],
    *,
    rehearse: Callable[[Case], Sequence[Example]] | None = None,
    skip_diverged: bool = False,
) -> Iterator[tuple[Part, StoredEdit]]:
    """Yield each edit once it is in `editor.bench.model`.

    Args:
        memo: Gives the part for the ingredients that it is called with. Edit i is made from edit
            i − 1 and record i alone, so a longer sequence finds the edits of a shorter one.
        rehearse: Gives a case's examples anew, with the model as it is when its turn comes.
    """
    previous: object = generic
    for edit, case in zip(edits, cases, strict=True):
        # From now on a generic example that asks this record's questions would contradict it.
        generic = without_held_out(generic, [edit], [])
        previous = part = memo(previous, edit, case.examples)
        if not part.done:
            with part.write() as folder:
                if rehearse:
                    case = replace(case, examples=tuple(rehearse(case)))
                    save_examples(case.examples, folder)
                store_edit(folder, editor, case, generic, skip_diverged=skip_diverged)
        # A new edit is read back too, so that a resumed sequence cannot differ from a whole one.
        stored = read_edit(part.folder, skip_diverged=skip_diverged)
        if rehearse:
            case = replace(case, examples=tuple(load_examples(part.folder)))
        if not stored.problem:
            change = stored.change()
            if change.delta:
                merge_delta(editor.bench.model, change.delta, even=False)
            editor.remember([case], change)
        yield part, stored
