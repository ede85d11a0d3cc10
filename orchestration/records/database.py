"""Brief connections to `results.duckdb`. A writer locks out even readers, so all of them retry."""

import contextlib
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path

import duckdb
from pydantic_core import to_json

from retentia.orchestration.errors import UsageError

FORMAT = 1
Connection = duckdb.DuckDBPyConnection

_one_writer = threading.Lock()  # within a process, DuckDB's own lock lets all threads in


class DatabaseBusy(UsageError):
    pass


def literal(text: str) -> str:
    """Text as an SQL string, for the places that take no parameter."""
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@contextlib.contextmanager
def reading(path: Path, patience: float = 20) -> Iterator[Connection]:
    """A read-only connection. Before the first run, the views are there and empty."""
    exists = path.exists()
    with _connect(path, patience, read_only=True) if exists else duckdb.connect() as connection:
        if _has_schema(connection, path):
            yield connection
            return
    with duckdb.connect() as connection:
        _create_schema(connection)
        yield connection


@contextlib.contextmanager
def writing(path: Path, patience: float) -> Iterator[Connection]:
    """One transaction."""
    with _one_writer, _connect(path, patience, read_only=False) as connection:
        connection.begin()
        if not _has_schema(connection, path):
            _create_schema(connection)
        yield connection
        connection.commit()


def insert(
    connection: Connection,
    table: str,
    rows: Iterable[Mapping[str, object]],
    replacing: Sequence[str] = (),
) -> None:
    """Add rows to an internal table, in place of those that agree in the `replacing` columns.

    They travel as a JSON file: bound parameters take a millisecond a row, and import pandas.
    """
    lines = [to_json(row, inf_nan_mode="constants") for row in rows]
    if not lines:
        return
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "rows.jsonl"
        file.write_bytes(b"\n".join(lines))
        longest = max(2**20, *map(len, lines)) + 1
        connection.execute(
            f"CREATE OR REPLACE TEMP TABLE incoming AS FROM internal.{table} LIMIT 0;"
            f"COPY incoming FROM {literal(str(file))} (FORMAT json, maximum_object_size {longest})"
        )
    if replacing:
        same = " AND ".join(f"old.{column} = incoming.{column}" for column in replacing)
        connection.execute(f"DELETE FROM internal.{table} AS old USING incoming WHERE {same}")
    connection.execute(f"INSERT INTO internal.{table} FROM incoming")


def _connect(path: Path, patience: float, *, read_only: bool) -> Connection:
    deadline = time.monotonic() + patience
    while True:
        try:
            return duckdb.connect(path, read_only=read_only)
        except duckdb.IOException as error:
            locked = "lock" in str(error).lower()
            if time.monotonic() < deadline and (locked or _is_new(path)):
                time.sleep(0.05)
            elif locked:
                raise DatabaseBusy(f"Another program holds {path} open. Close it there.") from None
            else:
                raise UsageError(
                    f"{path} cannot be opened: {error}. "
                    f"If it is damaged, delete it: `retentia sync` makes it anew."
                ) from None


def _is_new(path: Path) -> bool:
    """Whether a writer may be just creating the file."""
    return path.exists() and time.time() - path.stat().st_mtime < 1


def _has_schema(connection: Connection, path: Path) -> bool:
    query = "FROM duckdb_tables() WHERE schema_name = 'internal' AND table_name = 'format'"
    if not connection.execute(query).fetchall():
        return False
    ((version,),) = connection.execute("FROM internal.format").fetchall()
    if version > FORMAT:
        raise UsageError(
            f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade Retentia."
        )
    return True


def _create_schema(connection: Connection) -> None:
    connection.execute(resources.files(__package__).joinpath("schema.sql").read_text())
    connection.execute(f"INSERT INTO internal.format VALUES ({FORMAT})")
