"""The commands and their flags. Each imports what it needs only when it is called."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retentia.orchestration.errors import UsageError

if TYPE_CHECKING:
    from retentia.orchestration.workspace import Workspace

app = typer.Typer(
    help="Memory and continual-learning experiments on language models, from YAML specs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Spec = Annotated[str, typer.Argument(help="A YAML file, or the name of a shipped spec.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Such as vars.lr=3e-3.", show_default=False),
]
Folder = Annotated[
    Path, typer.Option("--workspace", metavar="DIR", help="Where results and the store live.")
]
Rerun = Annotated[
    list[str] | None,
    typer.Option(metavar="STAGE", help="Compute this stage again. May be repeated."),
]
Reuse = Annotated[
    str | None,
    typer.Option(metavar="RUN", help="Accept that run's outputs although code has changed."),
]
Refresh = Annotated[
    bool, typer.Option("--refresh", help="Pin hub models to their newest revisions.")
]
_RUN_HELP = "A run's id, the start or end of one, or 'last'."


class Form(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def _open(folder: Path) -> "Workspace":
    from retentia.orchestration.workspace import Workspace

    return Workspace.at(folder)


@app.command()
def run(
    spec: Spec,
    overrides: Overrides = None,
    rerun: Rerun = None,
    reuse: Reuse = None,
    refresh: Refresh = False,
    folder: Folder = Path(),
) -> None:
    """Run a spec. What is already in the store is not computed again."""
    from retentia.orchestration.cli import running
    from retentia.orchestration.planning.planner import Planner

    workspace = _open(folder)
    planner = Planner(workspace, rerun=rerun or (), reuse=reuse, refresh=refresh)
    raise typer.Exit(running.run(workspace, planner, spec, overrides or ()))


@app.command()
def plan(
    spec: Spec,
    overrides: Overrides = None,
    rerun: Rerun = None,
    reuse: Reuse = None,
    refresh: Refresh = False,
    folder: Folder = Path(),
) -> None:
    """Check a spec, and show what is cached, what will run and why."""
    from retentia.orchestration.cli import running
    from retentia.orchestration.planning.planner import Planner

    workspace = _open(folder)
    planner = Planner(workspace, rerun=rerun or (), reuse=reuse, refresh=refresh)
    running.plan(workspace, planner, spec, overrides or ())


@app.command()
def sql(
    query: Annotated[str, typer.Argument(help="DuckDB SQL, such as 'from results'.")],
    form: Annotated[Form, typer.Option("--format")] = Form.table,
    folder: Folder = Path(),
) -> None:
    """Query the views runs, trials, stages, params, metrics, samples and results."""
    from retentia.orchestration.cli import querying

    querying.sql(_open(folder), query, form)


@app.command()
def status(
    run: Annotated[str | None, typer.Argument(help=_RUN_HELP)] = None, folder: Folder = Path()
) -> None:
    """List the latest runs, or show one run's stages and results."""
    from retentia.orchestration.cli import following

    following.status(_open(folder), run)


@app.command()
def logs(
    run: Annotated[str, typer.Argument(help=_RUN_HELP)] = "last",
    stage: Annotated[str | None, typer.Argument(help="STAGE or TRIAL/STAGE.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Until the run ends.")] = False,
    folder: Folder = Path(),
) -> None:
    """Show what a run's stages printed, with the traceback of any that failed."""
    from retentia.orchestration.cli import following

    following.logs(_open(folder), run, stage, follow=follow)


@app.command()
def stages(
    name: Annotated[str | None, typer.Argument(help="A stage, or module:function.")] = None,
    folder: Folder = Path(),
) -> None:
    """List the built-in stages, or document one."""
    from retentia.orchestration.cli import catalogue

    catalogue.stages(name)


@app.command()
def new(
    spec: Spec,
    target: Annotated[Path, typer.Argument(metavar="DIR", help="Where the copy goes.")],
    folder: Folder = Path(),
) -> None:
    """Copy a shipped spec and its data, to start from."""
    from retentia.orchestration.cli import catalogue

    catalogue.new(spec, target)


def main() -> None:
    try:
        app(prog_name="retentia")
    except BrokenPipeError:  # as in `retentia logs | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (UsageError, OSError) as error:
        from retentia.orchestration.cli import text

        text.console(stderr=True).print(text.plain(f"error: {error}", "red"), soft_wrap=True)
        sys.exit(2 if isinstance(error, UsageError) else 1)
