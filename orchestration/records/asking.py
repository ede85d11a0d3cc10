"""A user's query, from the command line or a notebook."""

import contextlib
import re
from collections.abc import Callable, Iterator

import duckdb

from retentia.orchestration.errors import UsageError, suggest
from retentia.orchestration.records import database
from retentia.orchestration.records.duckdb_replay import DuckDBReplay
from retentia.orchestration.records.queries import NAMED
from retentia.orchestration.records.recorder import Backlog
from retentia.orchestration.workspace import Workspace

EMPTY = "The query is empty. Try 'from results'."


def spelled_out(query: str) -> str:
    """The SQL of a named query, or else the query as it is."""
    word = query.strip()
    if word in NAMED:
        return NAMED[word].sql
    if re.fullmatch(r"[\w\-]+", word) and word.lower() not in ("show", "describe"):
        raise UsageError(
            f"There is no query named '{word}'. {suggest(word, NAMED)} "
            "To read a view, write SQL, such as 'from results'."
        )
    return query


def catch_up(workspace: Workspace, warn: Callable[[str], None]) -> None:
    """Write into DuckDB what earlier runs left unwritten."""
    backlog = Backlog(workspace, DuckDBReplay(workspace))
    with contextlib.suppress(OSError, UsageError):  # a query needs no store
        backlog.adopt()
    with contextlib.suppress(OSError, UsageError, duckdb.Error):  # nor a database it may change
        if not workspace.is_remote:
            backlog.replay.open()
    if failure := backlog.catch_up():
        warn(failure)


@contextlib.contextmanager
def asking(workspace: Workspace, warn: Callable[[str], None]) -> Iterator[database.Connection]:
    """A connection to the results as they stand, on which an error in SQL is the user's."""
    catch_up(workspace, warn)
    if not workspace.database.exists():
        warn(f"{workspace.root} has no results yet.")
    try:
        with database.reading(workspace.database) as connection:
            yield connection
    except duckdb.Error as error:
        raise UsageError(str(error)) from None


def answered(
    connection: database.Connection, query: str, parameters: object = None
) -> database.Connection:
    """The connection with the query's rows ready to fetch."""
    result = connection.execute(query, parameters)
    if result is None or result.description is None:
        raise UsageError(EMPTY)
    return result
