"""The stage `data.intents`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt, PositiveInt

from retentia.components.incremental.intents import Group, Sizes, arrange, read_intents, save_groups
from retentia.orchestration import Context, shipped_file, stage

_SHIPPED = shipped_file("intents.csv")


def _read(
    path: Path,
    test: Path | None,
    columns: dict[str, str] | None,
    sheet: str | None,
    note: Callable[[str], None],
    **sizes: Any,
) -> list[Group]:
    training, testing = read_intents(path, test, note, columns=columns, sheet=sheet)
    return arrange(training, testing, Sizes(**sizes), note)


def _check(**options: Any) -> None:
    _read(note=lambda _: None, **options)


@stage(check=_check)
def intents(
    ctx: Context,
    *,
    path: Path = _SHIPPED,
    test: Path | None = None,
    groups: PositiveInt = 3,
    classes: PositiveInt | None = None,
    offset: NonNegativeInt = 0,
    examples: PositiveInt | None = None,
    tests: PositiveInt | None = None,
    seed: int = 0,
    columns: dict[str, str] | None = None,
    sheet: str | None = None,
) -> None:
    """Read labelled texts, and part their classes into groups that arrive in turn.

    Args:
        path: CLINC's data_full.json, Banking's folder with train.csv and test.csv, or a table with
            the columns text, label and optionally split (train or test).
        test: A table of test items. Where no file has any, a quarter of each class is held out.
        groups: How many arrive. Usual are 10 for CLINC and 7 for Banking.
        classes: How many to take, of an order that the seed decides; all by default.
        offset: How many classes of that order to skip, to keep them apart for choosing rates.
        examples: At most so many of each class are learned from.
        tests: At most so many of each class are tested.
        seed: Decides the order of classes and of texts.
        columns: The file's header for columns that it names otherwise, as in `{label: Topic}`.
        sheet: The worksheet to read, where several have the columns.
    """
    sizes = {"classes": classes, "offset": offset, "examples": examples, "tests": tests}
    parted = _read(path, test, columns, sheet, ctx.note, groups=groups, seed=seed, **sizes)
    save_groups(parted, ctx.output)
    labels = [x.label for group in parted for x in group.examples]
    tested = sum(len(group.tests) for group in parted)
    ctx.log({"classes": len(set(labels)), "examples": len(labels), "tests": tested})
