"""`report`."""

from collections.abc import Sequence
from pathlib import Path

from retentia.orchestration.cli import text
from retentia.orchestration.cli.querying import replacing
from retentia.orchestration.errors import UsageError
from retentia.orchestration.records import database
from retentia.orchestration.records.asking import catch_up
from retentia.orchestration.report.page import gather, render
from retentia.orchestration.report.selection import Selection
from retentia.orchestration.workspace import Workspace


def report(workspace: Workspace, runs: Sequence[str], output: Path) -> None:
    if output.expanduser().is_file() and output.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{output} exists, and is not an HTML file. Choose another name.")
    catch_up(workspace, text.warn)
    with replacing(output, workspace) as draft:
        with database.reading(workspace.database) as connection:
            page = gather(Selection.of(connection, runs))
        draft.write_text(render(page), encoding="utf-8")
    print(text.printable(output))
