"""The commands. Each imports what it needs only when it is called."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retentia.orchestration.cli import flags
from retentia.orchestration.errors import UsageError
from retentia.orchestration.records.queries import NAMED

if TYPE_CHECKING:
    from retentia.orchestration.request import Request
    from retentia.orchestration.workspace import Workspace

app = typer.Typer(
    help="Memory and continual-learning experiments on language models, from YAML specs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"retentia {version('retentia')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, help="Print the version and exit."),
    ] = False,
) -> None:
    pass


def _open(folder: Path, store: str | None = None) -> "Workspace":
    from retentia.orchestration.workspace import Workspace

    return Workspace.at(folder, store)


def _request(
    spec: str, overrides: list[str] | None, rerun: list[str] | None, **rest: object
) -> "Request":
    from retentia.orchestration.request import Request

    return Request.of(spec, overrides, rerun=rerun or [], **rest)


def _running_command(*, sweep: bool) -> Callable[..., None]:
    def command(
        spec: flags.Spec,
        overrides: flags.Overrides = None,
        rerun: flags.Rerun = None,
        reuse: flags.Reuse = None,
        refresh: flags.Refresh = False,
        fail_fast: flags.FailFast = False,
        tags: flags.Tags = None,
        address: flags.Address = None,
        store: flags.Store = None,
        folder: flags.Folder = Path(),
    ) -> None:
        from retentia.orchestration.cli import running

        request = _request(
            spec, overrides, rerun, reuse=reuse, refresh=refresh, fail_fast=fail_fast, sweep=sweep
        )
        raise typer.Exit(running.run(_open(folder, store), request, address, tags or ()))

    return command


app.command(
    "run", help="Run a spec as one trial. What is already in the store is not computed again."
)(_running_command(sweep=False))
app.command(
    "sweep",
    help="Run every trial of a spec's sweep as one graph, so that what they share runs once.",
)(_running_command(sweep=True))


@app.command()
def plan(
    spec: flags.Spec,
    overrides: flags.Overrides = None,
    rerun: flags.Rerun = None,
    reuse: flags.Reuse = None,
    refresh: flags.Refresh = False,
    whole: flags.Sweep = None,
    store: flags.Store = None,
    folder: flags.Folder = Path(),
) -> None:
    """Check a spec, and show what is cached, what will run and why."""
    from retentia.orchestration.cli import running

    request = _request(spec, overrides, rerun, reuse=reuse, refresh=refresh, sweep=whole)
    running.plan(_open(folder, store), request)


@app.command()
def submit(
    spec: flags.Spec,
    address: Annotated[str, typer.Option(metavar="URL", help="Such as http://127.0.0.1:8265.")],
    overrides: flags.Overrides = None,
    rerun: flags.Rerun = None,
    reuse: flags.Reuse = None,
    refresh: flags.Refresh = False,
    fail_fast: flags.FailFast = False,
    tags: flags.Tags = None,
    whole: flags.Sweep = None,
    store: flags.Store = None,
    folder: flags.Folder = Path(),
) -> None:
    """Hand a run or sweep to a cluster, print its id, and return."""
    from retentia.orchestration.cli import submitting

    request = _request(
        spec, overrides, rerun, reuse=reuse, refresh=refresh, fail_fast=fail_fast, sweep=whole
    )
    submitting.submit(_open(folder, store), request, address, tags or ())


@app.command()
def slurm() -> None:
    """Print an sbatch script that runs a sweep on a job's nodes, and resumes after a requeue."""
    print(Path(__file__).parents[1].joinpath("jobs", "sweep.sbatch").read_text(), end="")


@app.command()
def node(
    address: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Join this cluster. By default, begin one."),
    ] = None,
    host: Annotated[
        str | None,
        typer.Option(
            metavar="IP", help="At which the others reach this machine, if it has several."
        ),
    ] = None,
    cpus: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="For stages. By default, all.")
    ] = None,
) -> None:
    """Make this machine a node of a Ray cluster until stopped. Prints the cluster's address."""
    from retentia.orchestration.cli import nodes

    nodes.serve(address, host, cpus)


@app.command(
    epilog="\b\nNamed queries:\n"
    + "\n".join(f"  {name:10}{query.answers}" for name, query in NAMED.items())
)
def sql(
    query: Annotated[str, typer.Argument(help="DuckDB SQL, such as 'from results', or a name.")],
    form: Annotated[
        flags.Form | None, typer.Option("--format", help="By default a table, or as FILE ends.")
    ] = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="In place of stdout.")] = None,
    guard: Annotated[
        bool, typer.Option(help="In CSV, put ' before text that a spreadsheet would run.")
    ] = True,
    folder: flags.Folder = Path(),
) -> None:
    """Query the views runs, tags, trials, stages, params, metrics, samples, results and means."""
    from retentia.orchestration.cli import querying

    querying.sql(_open(folder), query, form, output, guard=guard)


@app.command()
def report(
    runs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[RUN]...", help=f"{flags.RUN_HELP} By default, the 20 newest."),
    ] = None,
    output: Annotated[Path, typer.Option(metavar="FILE")] = Path("report.html"),
    folder: flags.Folder = Path(),
) -> None:
    """Write graphs, curves, scores and answers into one HTML file that opens offline."""
    from retentia.orchestration.cli import reporting

    reporting.report(_open(folder), runs or (), output)


@app.command()
def compare(
    runs: Annotated[
        list[str],
        typer.Argument(metavar="RUN RUN...", help=f"{flags.RUN_HELP} Of a sweep, also RUN/TRIAL."),
    ],
    form: flags.Tables = flags.TableForm.table,
    answers: Annotated[
        int, typer.Option(min=0, metavar="N", help="How many changed answers to show.")
    ] = 20,
    store: flags.Store = None,
    folder: flags.Folder = Path(),
) -> None:
    """Show what differs between runs, their metrics, and how the first one's answers changed."""
    from retentia.orchestration.cli import comparing

    comparing.compare(_open(folder, store), runs, form, answers)


@app.command()
def reproduce(
    run: Annotated[str, typer.Argument(help=flags.RUN_HELP)],
    target: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    trial: Annotated[int | None, typer.Option(metavar="N", help="One trial of a sweep.")] = None,
    store: flags.Store = None,
    folder: flags.Folder = Path(),
) -> None:
    """Write a run's spec, code, small inputs and versions into a folder that repeats it."""
    from retentia.orchestration.cli import reproducing

    reproducing.reproduce(_open(folder, store), run, target, trial)


@app.command()
def ui(
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N")] = 5000,
    folder: flags.Folder = Path(),
) -> None:
    """Serve MLflow's UI for this workspace, to this machine only."""
    from retentia.orchestration.cli import serving

    raise typer.Exit(serving.ui(_open(folder), port))


@app.command()
def status(
    run: Annotated[str | None, typer.Argument(help=flags.RUN_HELP)] = None,
    form: flags.Tables = flags.TableForm.table,
    store: flags.Store = None,
    folder: flags.Folder = Path(),
) -> None:
    """List the latest runs, or show one run's stages and results."""
    from retentia.orchestration.cli import following

    following.status(_open(folder, store), run, form)


@app.command()
def logs(
    run: Annotated[str, typer.Argument(help=flags.RUN_HELP)] = "last",
    stage: Annotated[str | None, typer.Argument(help="STAGE or TRIAL/STAGE.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Until the run ends.")] = False,
    store: flags.Store = None,
    folder: flags.Folder = Path(),
) -> None:
    """Show what a run's stages printed, with the traceback of any that failed."""
    from retentia.orchestration.cli import following

    following.logs(_open(folder, store), run, stage, follow=follow)


@app.command()
def cancel(
    run: Annotated[str, typer.Argument(help=flags.RUN_HELP)],
    store: flags.Store = None,
    folder: flags.Folder = Path(),
) -> None:
    """Stop a run, here or on a cluster. What it has finished stays."""
    from retentia.orchestration.cli import following

    following.cancel(_open(folder, store), run)


@app.command()
def export(
    run: Annotated[str, typer.Argument(help=flags.RUN_HELP)],
    stage: Annotated[str, typer.Argument(help="A stage of that run that yields a model.")],
    target: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    trial: flags.Trial = None,
    at: flags.At = None,
    record: flags.Record = None,
    adapter: flags.Adapter = False,
    multiple: flags.Multiple = None,
    dtype: flags.Dtype = None,
    list_edits: flags.ListEdits = False,
    store: flags.Store = None,
    folder: flags.Folder = Path(),
) -> None:
    """Write a stage's model as a plain Transformers folder."""
    from retentia.orchestration.cli import exporting

    options = {"at": at, "record": record, "adapter": adapter, "multiple": multiple, "dtype": dtype}
    exporting.export(
        _open(folder, store), run, stage, trial, target, options | {"list_edits": list_edits}
    )


@app.command()
def chat(
    run: Annotated[str, typer.Argument(help=flags.RUN_HELP)],
    stage: Annotated[str, typer.Argument(help="A stage of that run that yields a model.")],
    original: Annotated[
        bool, typer.Option("--original", help="Show the unedited model's answer beside it.")
    ] = False,
    raw: Annotated[
        bool, typer.Option("--raw", help="Have the model continue the text as typed.")
    ] = False,
    system: Annotated[
        str | None, typer.Option(metavar="TEXT", help="In place of the default system prompt.")
    ] = None,
    max_tokens: Annotated[int, typer.Option(min=1, metavar="N", help="Of each answer.")] = 128,
    trial: flags.Trial = None,
    store: flags.Store = None,
    folder: flags.Folder = Path(),
) -> None:
    """Talk to a stage's model. Each line, typed or piped in, is a turn."""
    from retentia.orchestration.cli import chatting

    chatting.chat(
        _open(folder, store),
        run,
        stage,
        trial,
        original=original,
        raw=raw,
        max_tokens=max_tokens,
        system=system,
    )


@app.command()
def sync(
    runs: Annotated[list[str] | None, typer.Argument(help="By default, all of them.")] = None,
    store: flags.Store = None,
    folder: flags.Folder = Path(),
) -> None:
    """Write the store's runs into this workspace's DuckDB and MLflow."""
    from retentia.orchestration.cli import housekeeping

    raise typer.Exit(housekeeping.sync(_open(folder, store), runs or ()))


@app.command()
def tag(
    run: Annotated[str, typer.Argument(help=flags.RUN_HELP)],
    names: Annotated[list[str], typer.Argument(metavar="NAME...")],
    remove: Annotated[bool, typer.Option("--remove", help="Take these tags off the run.")] = False,
    store: flags.Store = None,
    folder: flags.Folder = Path(),
) -> None:
    """Give a run a name, which works in place of its id and keeps it from gc."""
    from retentia.orchestration.cli import housekeeping

    housekeeping.tag(_open(folder, store), run, names, remove=remove)


@app.command()
def rm(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help=flags.RUN_HELP)],
    dry_run: flags.DryRun = False,
    store: flags.Store = None,
    folder: flags.Folder = Path(),
) -> None:
    """Remove runs from the store, DuckDB and MLflow. What other runs use stays."""
    from retentia.orchestration.cli import housekeeping

    housekeeping.rm(_open(folder, store), runs, dry_run=dry_run)


@app.command()
def gc(
    last: Annotated[
        int | None,
        typer.Option("--keep-last", min=0, metavar="N", help="Keep the N newest runs' outputs."),
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="RUN", help="Keep this run's outputs. May be repeated."),
    ] = None,
    dry_run: flags.DryRun = False,
    store: flags.Store = None,
    folder: flags.Folder = Path(),
) -> None:
    """Remove the outputs that no kept run needs. Tagged runs are kept, and by default all."""
    from retentia.orchestration.cli import housekeeping

    housekeeping.gc(_open(folder, store), last, keep or (), dry_run=dry_run)


@app.command()
def stages(
    name: Annotated[
        str | None,
        typer.Argument(help="A stage, module:function, or an editor, mixer or optimizer."),
    ] = None,
    folder: flags.Folder = Path(),
) -> None:
    """List the stages and what their options can name, or document one of them."""
    from retentia.orchestration.cli import catalogue

    catalogue.stages(name)


@app.command()
def schema(folder: flags.Folder = Path()) -> None:
    """Print a JSON Schema for specs, with which an editor completes and checks them."""
    from retentia.orchestration.cli import catalogue

    catalogue.schema()


@app.command()
def new(
    spec: flags.Spec,
    target: Annotated[Path, typer.Argument(metavar="DIR", help="Where the copy goes.")],
    folder: flags.Folder = Path(),
) -> None:
    """Copy a spec, with what it inherits and its data, to start from."""
    from retentia.orchestration.cli import copying

    copying.new(spec, target)


@contextlib.contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # as in `retentia logs | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (UsageError, OSError) as error:
        from retentia.orchestration.cli import text
        from retentia.orchestration.redaction import SECRETS

        message = SECRETS.hide(f"error: {error}")
        text.console(stderr=True).print(text.plain(message, "red"), soft_wrap=True)
        sys.exit(2 if isinstance(error, UsageError) else 1)


def main() -> None:
    from gc import set_threshold

    set_threshold(20_000)  # at Python's 700, collecting takes a fifth of a large plan's time
    if sys.argv[1:2] in (["run"], ["sweep"]) and os.environ.get("MLFLOW_TRACKING_URI"):
        from retentia.orchestration.records.mlflow_process import CLIENT

        CLIENT.start()  # MLflow's start is most of a cached run, so it comes first
    with reporting_errors():
        app(prog_name="retentia")
