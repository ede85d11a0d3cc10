"""Guards against scoring an unedited model as edited."""

import filecmp
from collections.abc import Iterator, Sequence
from pathlib import Path

from retentia.components.evaluation.outcomes import Outcome
from retentia.components.models.folder import bases, edited_variants


def check_edited(before: Path, after: Path, records: int) -> None:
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
    last = max((record for variant in variants for record in variant.records or ()), default=-1)
    if last >= records:
        raise ValueError(
            f"`after` has a model for record {last + 1}, and `edits` ends at record {records}. "
            "Under the single protocol, evaluate the same edits that were rehearsed."
        )


def unedited_notes(after: Path, records: int, outcomes: Sequence[Outcome]) -> Iterator[str]:
    """Say which updated replies are the original model's."""
    written = [variant.records for variant in edited_variants(after) if variant.delta]
    covered = {record for own in written for record in (range(records) if own is None else own)}
    if not written:
        yield "Nothing was written into `after`: the updated scores are the unedited model's."
    elif left := [str(record + 1) for record in range(records) if record not in covered]:
        yield (
            f"Nothing was written for record{'s' * (len(left) > 1)} {', '.join(left)}: the "
            "unedited model's replies count there."
        )
    if written and all(outcome.updated == outcome.baseline.vanilla for outcome in outcomes):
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
