"""The stage `data.suppression`."""

from pathlib import Path

from pydantic import NonNegativeInt, PositiveInt

from retentia.components.families.suppression.reader import read_targets, save_targets
from retentia.orchestration import Context, stage


def _check(path: Path, count: int | None, offset: int, columns: dict[str, str] | None) -> None:
    read_targets(path, count=count, offset=offset, columns=columns, note=lambda _: None)


@stage(check=_check)
def suppression(
    ctx: Context,
    *,
    path: Path,
    count: PositiveInt | None = None,
    offset: NonNegativeInt = 0,
    probes: PositiveInt | None = None,
    columns: dict[str, str] | None = None,
) -> None:
    """Read the things to suppress from a list of names, a table with probes, or RWKU's folders.

    A list is a `.txt` or `.md` file. Headings, bullets and numbers are left out with a note, and a
    file in which only some lines have bullets is refused. A table has a row for each probe, and a
    question may come once per target. Of RWKU's folders, which are not included, only
    `forget_level1.json` to 3 and `neighbor_level1.json` and 2 are read.

    Args:
        path: A text file with a name on each line; a table with the column target, and optionally
            other_names, kind, question, answer and aliases; or an RWKU target's folder, or a
            folder of those.
        count: How many targets to take; all by default.
        offset: How many targets to skip first.
        probes: The most probes of each facet per target, evenly spaced; all by default.
        columns: The file's own header for any of those columns, as in {target: Person}.
    """
    targets = read_targets(
        path, count=count, offset=offset, probes=probes, columns=columns, note=ctx.note
    )
    save_targets(targets, ctx.output)
    ctx.log({"records": len(targets), "probes": sum(map(len, targets.values()))})
    ctx.log_samples(
        {"target": target.name, "context": target.instruction, "probes": len(own)}
        for target, own in targets.items()
    )
