"""Guards against scoring an unedited model as edited."""

import filecmp
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from retentia.components.data.records import Record, statement, still_valid
from retentia.components.evaluation.task import EvalItem
from retentia.components.models.folder import bases, edited_variants
from retentia.components.models.manifest import read_manifest


def check_edited(before: Path, after: Path, records: int | None) -> None:
    """Refuse an `after` that is not an edit of `before`, or has models for more records."""
    try:
        variants = edited_variants(after)
    except ValueError as error:
        raise ValueError(f"`after`: {error}") from error
    if after.resolve() == before.resolve():
        raise ValueError(
            "`before` and `after` are the same model. Point `before` at the model that was edited."
        )
    if not any(_same_files(before, base) for base in bases(after)):
        raise ValueError(
            "`after` was not edited from `before`, so CR and RR would credit the edit with the "
            "difference between two models. Point `before` at the model that was edited."
        )
    between = takewhile(lambda folder: not _same_files(before, folder), bases(after))
    if any(read_manifest(folder).continuum for folder in (after, *between)):
        raise ValueError(
            "`after` went through hope.convert and `before` did not, so CR and RR would credit the "
            "edit with the conversion. Score the edit before it is converted, or convert first."
        )
    last = max((record for variant in variants for record in variant.records or ()), default=-1)
    if records is not None and last >= records and not read_manifest(after).sequential:
        raise ValueError(
            f"`after` has a model for record {last + 1}, and `edits` ends at record {records}. "
            "Under the single protocol, evaluate the same edits that were rehearsed."
        )


def choose_records(after: Path, edits: Sequence[Record], note: Callable[[str], None]) -> list[int]:
    """The records to score: all, or of a sequence those that it was taught and still holds."""
    manifest, everything = read_manifest(after), list(range(len(edits)))
    facts, asked = [statement(Record(*x)) for x in manifest.facts], list(map(statement, edits))
    if not manifest.sequential:
        is_single = any(variant.records for variant in manifest.variants)
        if facts and is_single and facts != asked:
            raise ValueError(
                "`after` has a model for each of other records than `edits` holds. "
                "Under the single protocol, evaluate the same edits that were taught."
            )
        if facts and (others := len(set(asked) - set(facts))):
            note(f"`after` was never taught {others} of the {len(edits)} records that are scored.")
        return everything
    # A model may have been edited by several stages in turn.
    folders = [*reversed(list(bases(after))), after]
    history = [Record(*pair) for folder in folders for pair in read_manifest(folder).facts]
    valid = {statement(history[index]) for index in still_valid(history)}
    chosen = sorted({fact: index for index, fact in enumerate(asked) if fact in valid}.values())
    if not chosen:
        raise ValueError(
            "The sequence `after` holds none of the facts in `edits`. "
            "Evaluate the edits that it was taught."
        )
    if len(chosen) < len(edits):
        note(
            f"{len(chosen)} of the {len(edits)} records are scored. The others are superseded by a "
            "later edit of their question, or are not in the sequence up to this point."
        )
    return chosen


def answerable(
    after: Path, records: Sequence[Record], items: Sequence[EvalItem], note: Callable[[str], None]
) -> list[int]:
    """The positions of the items whose records are scored, and are all held by one model."""
    scored = set(choose_records(after, records, note))
    manifest = read_manifest(after)
    single = not manifest.sequential and any(variant.records for variant in manifest.variants)
    held = set() if single else {statement(records[record]) for record in scored}
    chosen = [i for i, item in enumerate(items) if item.record is None or item.record in scored]
    kept = [index for index in chosen if held.issuperset(items[index].needs)]
    if lacking := {(items[i].record, items[i].case) for i in set(chosen) - set(kept)}:
        why = "each model holds one edit" if single else "one is superseded or not yet taught"
        note(f"{len(lacking)} multi-hop cases are not scored: they need several edits, and {why}.")
    return kept


def unedited_notes(after: Path, records: int, unchanged: bool) -> Iterator[str]:
    """Say which updated replies are the original model's. `unchanged`: none differs from those."""
    written = [variant.records for variant in edited_variants(after) if variant.delta]
    if (manifest := read_manifest(after)).sequential:
        records = len(manifest.variants)
    covered = {record for own in written for record in (range(records) if own is None else own)}
    if not written:
        yield "Nothing was written into `after`: the updated scores are the unedited model's."
    elif left := [str(record + 1) for record in range(records) if record not in covered]:
        counted = (
            "scores include that"
            if manifest.sequential
            else "the unedited model's replies count there"
        )
        yield f"Nothing was written for record{'s' * (len(left) > 1)} {', '.join(left)}: {counted}."
    if written and unchanged:
        yield "The edit changed no reply at all. Raise the learning rate or the steps."


def _same_files(one: Path, other: Path) -> bool:
    """Equal content counts, since a stage that is computed again gets a new folder."""
    if one.resolve() == other.resolve():
        return True
    if one.is_file() or other.is_file():
        return filecmp.cmp(one, other, shallow=False)
    names = {entry.name for entry in one.iterdir()}
    return names == {entry.name for entry in other.iterdir()} and all(
        _same_files(one / name, other / name) for name in names
    )
