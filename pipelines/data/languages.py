"""The stage `data.languages`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import PositiveInt

from retentia.components.incremental.languages import (
    Language,
    invent_languages,
    read_languages,
    save_languages,
)
from retentia.orchestration import Context, stage


def _read(
    path: Path | None, examples: int, tests: int, note: Callable[[str], None], **options: Any
) -> list[Language]:
    if path is None:
        return invent_languages(examples, tests, options["seed"])
    found = read_languages(path, note, **options)
    return [Language(x.name, x.examples[:examples], x.tests[:tests]) for x in found]


def _check(**options: Any) -> None:
    _read(note=lambda _: None, **options)


@stage(check=_check)
def languages(
    ctx: Context,
    *,
    path: Path | None = None,
    examples: PositiveInt = 32,
    tests: PositiveInt = 12,
    seed: int = 0,
    columns: dict[str, str] | None = None,
    sheet: str | None = None,
) -> None:
    """Parallel text in two or more new languages: invented ones, or your own.

    Args:
        path: A table with the columns language, source, target and optionally split (train or
            test). Languages are learned in its order. By default two are invented.
        examples: At most so many sentences of each language are learned from.
        tests: At most so many are tested. Where none is marked, a quarter is held out.
        seed: Decides the invented words and sentences, or which are held out.
        columns: The file's header for columns that it names otherwise, as in `{target: German}`.
        sheet: The worksheet to read, where several have the columns.
    """
    found = _read(path, examples, tests, ctx.note, seed=seed, columns=columns, sheet=sheet)
    save_languages(found, ctx.output)
    for part in ("examples", "tests"):
        ctx.log({part: sum(len(getattr(language, part)) for language in found)})
