"""Writes a workspace's own `mlflow.db` with SQLite alone, row for row as MLflow's client would.

Importing MLflow takes twice as long as all the rest of a cached run.
"""

import contextlib
import json
import math
import sqlite3
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from retentia.orchestration.records.mlflow_client import Found, free_name
from retentia.orchestration.records.mlflow_process import TrackingError
from retentia.orchestration.store.folder_storage import write_whole

# MLflow's name for the schema that this is tested on. A later one may keep these columns and still
# want other rows, as in a new table beside them.
_REVISION = "f4a9b2c7d1e6"
_COLUMNS = {
    "experiments": "experiment_id name artifact_location lifecycle_stage creation_time "
    "last_update_time workspace",
    "runs": "run_uuid name source_type source_name entry_point_name user_id status start_time "
    "end_time source_version lifecycle_stage artifact_uri experiment_id deleted_time",
    "metrics": "key value timestamp run_uuid step is_nan",
    "latest_metrics": "key value timestamp step is_nan run_uuid",
    "params": "key value run_uuid",
    "tags": "key value run_uuid",
}
_MOST_ROWS = 150  # in one statement, since older SQLites bind at most 999 values
_IF_LATER = """
ON CONFLICT (key, run_uuid) DO UPDATE
SET (step, timestamp, value, is_nan) = (excluded.step, excluded.timestamp, excluded.value,
    excluded.is_nan)
WHERE (excluded.step, excluded.timestamp, excluded.value) > (step, timestamp, value)
"""
_SEARCH = """
SELECT run_uuid, (SELECT json_group_object(key, value) FROM tags WHERE run_uuid = runs.run_uuid),
    status, runs.lifecycle_stage
FROM runs JOIN experiments USING (experiment_id)
WHERE run_uuid IN (SELECT run_uuid FROM tags WHERE key = 'retentia.run_id' AND value = ?2)
    AND (experiment_id = ?1 OR ?1 IS NULL AND experiments.lifecycle_stage = 'active')
ORDER BY start_time DESC, run_uuid
"""


def has_known_tables(file: Path) -> bool:
    """Any other file is for MLflow's client to make, to write or to refuse."""
    with contextlib.suppress(sqlite3.Error), _connect(file) as records:
        revisions = records.execute("SELECT version_num FROM alembic_version").fetchall()
        return revisions == [(_REVISION,)] and all(
            [row[1] for row in records.execute(f"PRAGMA table_info({table})")] == columns.split()
            for table, columns in _COLUMNS.items()
        )
    return False


class MLflowFile:
    """The calls of `mlflow_client.Session`. What a run seldom needs goes on to `client`."""

    def __init__(self, file: Path, artifacts: Path, client: Callable[..., object]) -> None:
        self._file = file
        self._artifacts = artifacts
        self._client = client

    def experiment(self, name: str, artifacts: str) -> str:
        with self._writing() as records:
            query = "SELECT name, lifecycle_stage FROM experiments WHERE workspace = 'default'"
            name = free_name(name, dict(records.execute(query).fetchall()).get)
            now = int(time.time() * 1000)
            row = (None, name, artifacts, "active", now, now, "default")
            _insert(records, "experiments", [row], "ON CONFLICT DO NOTHING")
            query = "SELECT experiment_id FROM experiments WHERE workspace = 'default' AND name = ?"
            return str(records.execute(query, (name,)).fetchone()[0])

    def search(self, experiment: str | None, run_id: str) -> list[Found]:
        with _connect(self._file) as records:
            rows = records.execute(_SEARCH, (experiment, run_id)).fetchall()
        return [(run, json.loads(tags), status, stage) for run, tags, status, stage in rows]

    def delete_run(self, run: str) -> None:
        self._client("delete_run", run)

    def delete_tag(self, run: str, name: str) -> None:
        self._client("delete_tag", run, name)

    def create_run(self, experiment: str, time: int, tags: dict[str, str], name: str) -> str:
        run = uuid.uuid4().hex
        with self._writing() as records:
            root = _active(records, "artifact_location", "experiments", "experiment_id", experiment)
            artifacts = f"{root.rstrip('/')}/{run}/artifacts"
            row = (run, name, "UNKNOWN", "", "", "unknown", "RUNNING", time, None, "", "active")
            _insert(records, "runs", [(*row, artifacts, experiment, None)])
            _insert(records, "tags", [(*x, run) for x in (tags | {"mlflow.runName": name}).items()])
        return run

    def log_text(self, run: str, text: str, name: str) -> None:
        folder = self._artifacts / run / "artifacts"
        with _connect(self._file) as records:
            is_own = _active(records, "artifact_uri", "runs", "run_uuid", run) == folder.as_uri()
        if is_own:
            write_whole(folder / name, text.encode())
        else:  # the experiment was made by hand, with a place of its own
            self._client("log_text", run, text, name)

    def log_batch(
        self,
        run: str,
        metrics: Sequence[tuple[str, float, int, int]],
        params: Sequence[tuple[str, str]],
        tags: Sequence[tuple[str, str]],
    ) -> None:
        points = [(key, _finite(x), at, step, math.isnan(x)) for key, x, at, step in metrics]
        history = [(key, x, at, run, step, is_nan) for key, x, at, step, is_nan in points]
        with self._writing() as records:
            _active(records, "name", "runs", "run_uuid", run)
            _insert(records, "metrics", history, "ON CONFLICT DO NOTHING")
            _insert(records, "latest_metrics", [(*x, run) for x in points], _IF_LATER)
            _insert(records, "params", [(*x, run) for x in params], "ON CONFLICT DO NOTHING")
            anew = "ON CONFLICT (key, run_uuid) DO UPDATE SET value = excluded.value"
            _insert(records, "tags", [(*x, run) for x in tags], anew)

    def set_terminated(self, run: str, status: str, time: int) -> None:
        with self._writing() as records:
            _active(records, "name", "runs", "run_uuid", run)
            change = "UPDATE runs SET status = ?, end_time = ? WHERE run_uuid = ?"
            records.execute(change, (status, time, run))

    @contextlib.contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with _connect(self._file) as records, records:
            records.execute("BEGIN IMMEDIATE")
            yield records


def _connect(file: Path) -> contextlib.closing[sqlite3.Connection]:
    return contextlib.closing(sqlite3.connect(f"{file.as_uri()}?mode=rw", timeout=20, uri=True))


def _active(records: sqlite3.Connection, column: str, table: str, key: str, value: str) -> str:
    """A column of a run or an experiment, which a user may have deleted meanwhile."""
    query = f"SELECT {column} FROM {table} WHERE {key} = ? AND lifecycle_stage = 'active'"
    if (row := records.execute(query, (value,)).fetchone()) is None:
        raise TrackingError(f"{value} is not among its active {table}")
    return str(row[0])


def _insert(
    records: sqlite3.Connection, table: str, rows: Sequence[Sequence[object]], conflict: str = ""
) -> None:
    """Many in one statement, since after each the thread waits for the interpreter's lock."""
    for start in range(0, len(rows), _MOST_ROWS):
        some = rows[start : start + _MOST_ROWS]
        places = ", ".join([f"({', '.join('?' * len(some[0]))})"] * len(some))
        values = [value for row in some for value in row]
        records.execute(f"INSERT INTO {table} VALUES {places} {conflict}", values)


def _finite(value: float) -> float:
    return 0.0 if math.isnan(value) else max(-sys.float_info.max, min(value, sys.float_info.max))
