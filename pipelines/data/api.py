"""The stage `data.api`."""

from pathlib import Path

from retentia.components.families.api.reader import read_packages, save_packages
from retentia.orchestration import Context, stage


def _check(path: Path, columns: dict[str, str] | None) -> None:
    read_packages(path, lambda _: None, columns)  # the run gives the notes


@stage(check=_check)
def api(ctx: Context, *, path: Path, columns: dict[str, str] | None = None) -> None:
    """Read Python packages to teach, with their documentation and test tasks. It runs no code.

    The documentation may be Markdown, reST or text. The source is `NAME.py` or a package, in the
    folder or in `src/`, as text files of up to 16 MiB in all. Without `tasks.csv` a package is
    taught but not scored.

    Args:
        path: A package's folder, or a folder of such folders. Each holds README.md or docs/, the
            source, and tasks.csv with the columns task, test and optionally solution.
        columns: Maps those columns to the tables' own headers.
    """
    packages = read_packages(path, ctx.note, columns)
    save_packages(packages, ctx.output)
    ctx.log({"records": len(packages), "tasks": sum(len(own) for _, own in packages)})
    ctx.log_samples(
        {"package": x.name, "documentation": x.documentation, "tasks": len(own)}
        for x, own in packages
    )
