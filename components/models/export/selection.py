"""Picks one model out of a model folder, and lists the edits that it holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from retentia.components.models.delta import Delta, has_effect
from retentia.components.models.folder import BASE, bases, load_delta, save_edited, save_rewound
from retentia.components.models.manifest import Manifest, read_manifest
from retentia.components.models.side_memory import is_side_memory


@dataclass(frozen=True)
class Lesson:
    """What one editing stage put into the model."""

    editor: str | None
    sequential: bool
    facts: tuple[tuple[str, str], ...]  # empty where they are not known
    unwritten: frozenset[int]  # the positions of those for which nothing was written


def select_model(folder: Path, scratch: Path, *, at: int | None, record: int | None) -> Path:
    """A folder that holds just the model meant: `folder`, or else `scratch`, which is filled.

    Args:
        at: Keep only this many edits of a sequence.
        record: The record, from 1, whose model of the single protocol is meant.
    """
    manifest = read_manifest(folder)
    whole = manifest.sequential or any(x.records is None for x in manifest.variants)
    separate = manifest.kind == "edited" and not whole
    if record is not None and not separate:
        raise ValueError(
            "`record` picks one model of the single protocol, and this stage yields only one. "
            + ("Use `at` for a point of its sequence." if manifest.sequential else "Leave it out.")
        )
    if at is not None:
        save_rewound(scratch, folder, at)
    elif separate:
        _save_record(scratch, folder, manifest, record)
    chosen = scratch if at is not None or separate else folder
    _check_exportable(chosen)
    return chosen


def lessons(folder: Path) -> list[Lesson]:
    """From the first stage that edited the original to the last. An unedited model has none."""
    return [_lesson(edited) for edited in _edited_folders(folder)]


def deltas(folder: Path) -> Iterator[Delta]:
    """All that lies between the original and this model, in the order of merging."""
    for edited in _edited_folders(folder):
        for variant in read_manifest(edited).variants:
            yield load_delta(edited, variant)


def original_folder(folder: Path) -> Path:
    """The model folder at the start of a chain of edits."""
    return [folder, *bases(folder)][-1]


def _edited_folders(folder: Path) -> list[Path]:
    return list(reversed([folder, *bases(folder)][:-1]))


def _lesson(folder: Path) -> Lesson:
    manifest = read_manifest(folder)
    written = [x.records for x in manifest.variants if has_effect(load_delta(folder, x))]
    covered = {record for records in written for record in records or ()}
    unwritten = set() if None in written else set(range(len(manifest.facts))) - covered
    return Lesson(manifest.editor, manifest.sequential, manifest.facts, frozenset(unwritten))


def _save_record(scratch: Path, folder: Path, manifest: Manifest, record: int | None) -> None:
    by_record = {own + 1: variant for variant in manifest.variants for own in variant.records or ()}
    if not by_record or (record and record not in by_record and record <= len(manifest.facts)):
        raise _nothing_written()
    if record is None:
        raise ValueError(
            "The single protocol makes a separate model for each record. Say which with `record`, "
            f"such as --record {min(by_record)}."
        )
    if record not in by_record:
        raise ValueError(
            f"There is no model for record {record}. The first is for record {min(by_record)} and "
            f"the last for record {max(by_record)}."
        )
    name, facts = by_record[record].delta, manifest.facts[record - 1 : record]
    delta: Delta | Path = folder / name if name else {}
    save_edited(scratch, folder / BASE, [(None, delta)], editor=manifest.editor, facts=facts)


def _check_exportable(folder: Path) -> None:
    chain = _edited_folders(folder)
    for edited in chain:
        manifest, changes = read_manifest(edited), False
        for variant in manifest.variants:
            delta = load_delta(edited, variant)
            if is_side_memory(delta):
                editor = f"The editor '{manifest.editor}'" if manifest.editor else "Its editor"
                raise ValueError(
                    f"{editor} keeps its edits in a side memory that each query is routed to or "
                    "past. No plain weights compute that, so it cannot be merged or exported. "
                    "Use an editor that writes into the weights."
                )
            changes = changes or has_effect(delta)
        if edited == folder and not changes:
            raise _nothing_written()


def _nothing_written() -> ValueError:
    return ValueError(
        "Nothing was written into this model, so it would be its base under an edited model's "
        "name. The notes of its stage in `retentia status RUN` say why."
    )
