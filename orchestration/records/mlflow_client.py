"""The program that holds MLflow's client. It answers pickled calls until its input is closed.

It is run by its path and imports nothing of Retentia's, since a command waits for its start.
"""

import contextlib
import gc
import logging
import os
import pickle
import sqlite3
import sys
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from queue import SimpleQueue
from typing import Any

Found = tuple[str, dict[str, str], str, str]  # a run's id, tags, status and lifecycle stage

# MLflow imports these where they are installed, and tracks runs without them (as mlflow-skinny).
_UNUSED = ("numpy", "pandas", "pyarrow", "scipy")
_WITH_ALL = "--with-all-modules"
_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_CONFIGURE_LOGGING": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # a replay tries again; MLflow would take minutes
}


class Session:
    """The calls that can be made. Their arguments and results are plain data."""

    def __init__(self, uri: str | None, file: Path, lock: Path, artifacts: str) -> None:
        """Without a `uri`, the records go to `file` and `artifacts`."""
        from filelock import FileLock
        from mlflow import MlflowClient

        # Two first users of one SQLite file would both create its tables.
        self._lock = FileLock(lock)
        with self._lock:
            if uri is None and not file.exists():
                _create_database(file, artifacts)
            elif uri is None:
                _check_database(file)
                follow_move(file, artifacts)
            self._client = MlflowClient(uri or sqlite_uri(file))

    def experiment(self, name: str, artifacts: str | None) -> str:
        """The id of the experiment, which is made if need be."""
        find = self._client.get_experiment_by_name
        with self._lock:
            name = free_name(name, lambda x: getattr(find(x), "lifecycle_stage", None))
            found = find(name)
            return found.experiment_id if found else self._client.create_experiment(name, artifacts)

    def search(self, experiment: str | None, run_id: str) -> list[Found]:
        """What an `experiment`, or else every one, has of a run of ours."""
        from mlflow.entities import ViewType

        every = _pages(self._client.search_experiments)
        experiments = [experiment] if experiment else [each.experiment_id for each in every]
        query = f"tags.`retentia.run_id` = '{run_id}'"
        runs = _pages(self._client.search_runs, experiments, query, ViewType.ALL)
        return [(x.info.run_id, x.data.tags, x.info.status, x.info.lifecycle_stage) for x in runs]

    def delete_run(self, run: str) -> None:
        self._client.delete_run(run)

    def delete_tag(self, run: str, name: str) -> None:
        self._client.delete_tag(run, name)

    def create_run(self, experiment: str, time: int, tags: dict[str, str], name: str) -> str:
        return str(self._client.create_run(experiment, time, tags, name).info.run_id)

    def log_text(self, run: str, text: str, name: str) -> None:
        self._client.log_text(run, text, name)

    def log_batch(
        self,
        run: str,
        metrics: Sequence[tuple[str, float, int, int]],
        params: Sequence[tuple[str, str]],
        tags: Sequence[tuple[str, str]],
    ) -> None:
        from mlflow.entities import Metric, Param, RunTag

        self._client.log_batch(
            run,
            [Metric(*metric) for metric in metrics],
            [Param(*param) for param in params],
            [RunTag(*tag) for tag in tags],
            synchronous=True,  # this process is killed once its last call is answered
        )

    def set_terminated(self, run: str, status: str, time: int) -> None:
        self._client.set_terminated(run, status, time)


def _pages(search: Callable[..., Any], *arguments: object) -> Iterator[Any]:
    yield from (page := search(*arguments))
    while page.token:
        yield from (page := search(*arguments, page_token=page.token))


def free_name(name: str, stage_of: Callable[[str], str | None]) -> str:
    """A deleted experiment keeps its name, so the next one takes a number."""
    candidate, count = name, 1
    while stage_of(candidate) == "deleted":
        count += 1
        candidate = f"{name} ({count})"
    return candidate


def sqlite_uri(file: Path) -> str:
    return "sqlite:///" + str(file).replace("%", "%25").replace("?", "%3F")


def follow_move(file: Path, artifacts: str) -> None:
    """MLflow keeps artifacts' absolute paths, and has no call that changes them."""
    own = "/.retentia/artifacts"
    # A file that is damaged or cannot be changed is for MLflow to report.
    with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(file)) as records:
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
            query = f"SELECT rowid, {column} FROM {table} WHERE {column} LIKE 'file:%'"
            for row, old in records.execute(query).fetchall():
                _, is_own, below = old.rpartition(own)
                if is_own and old != artifacts + below:
                    change = f"UPDATE {table} SET {column} = ? WHERE rowid = ?"
                    records.execute(change, (artifacts + below, row))
        records.commit()


def _check_database(file: Path) -> None:
    """SQLite's own error names neither the file nor a way out."""
    try:
        with contextlib.closing(sqlite3.connect(file)) as records:
            records.execute("SELECT count(*) FROM sqlite_master")
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise ValueError(f"{file} is damaged, so delete it") from None


def _create_database(file: Path, artifacts: str) -> None:
    """MLflow makes its tables in dozens of commits, and cannot go on from the middle of them."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
    from sqlalchemy import Engine, event

    def skip_syncs(connection: Any, _: object) -> None:
        connection.execute("PRAGMA synchronous = OFF")
        connection.execute("PRAGMA journal_mode = MEMORY")

    for stale in file.parent.glob(f"{file.name}.*.draft"):
        stale.unlink()
    # MLflow keeps its connections by name, so a second try must not use the first one's.
    draft = file.with_name(f"{file.name}.{uuid.uuid4().hex}.draft")
    event.listen(Engine, "connect", skip_syncs)
    try:
        # The client would take the working directory for `artifacts`, and fail on a quote in it.
        SqlAlchemyStore(sqlite_uri(draft), artifacts)
    finally:
        event.remove(Engine, "connect", skip_syncs)
    with draft.open("rb") as written:
        os.fsync(written.fileno())
    if file.exists():  # another program has made it meanwhile
        draft.unlink()
        return
    for suffix in ("-journal", "-wal"):  # of a deleted file; SQLite would apply them to this one
        file.with_name(file.name + suffix).unlink(missing_ok=True)
    draft.rename(file)


def _import_mlflow() -> None:
    hidden = [] if _WITH_ALL in sys.argv else [name for name in _UNUSED if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        import mlflow  # noqa: F401
    except Exception:  # where all modules do not help, the first call reports it
        if hidden:
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:], _WITH_ALL])
    for name in hidden:
        del sys.modules[name]
    logging.getLogger("mlflow").setLevel(logging.ERROR)


def _receive(calls: SimpleQueue[Any]) -> None:
    """The caller's end is this process's too, even in the middle of a call."""
    with contextlib.suppress(EOFError, pickle.UnpicklingError), open(0, "rb") as source:
        while True:
            calls.put(pickle.load(source))
    os._exit(0)


def _serve(channel: int) -> None:
    gc.disable()  # starting makes a million objects, and next to no garbage
    gc.set_threshold(20_000)
    os.environ.update(_DEFAULTS | os.environ)
    warnings.filterwarnings("ignore", module="mlflow")
    _import_mlflow()
    calls: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_receive, args=(calls,), daemon=True).start()
    sessions: dict[tuple[str | None, Path, Path, str], Session] = {}
    with contextlib.suppress(BrokenPipeError), open(channel, "wb") as answers:
        while True:
            place, environment, method, arguments = calls.get()
            answer: tuple[str | None, object]  # an error, or else the result
            try:
                if place not in sessions:
                    os.environ.update(environment)
                    sessions[place] = Session(*place)
                    gc.freeze()
                answer = (None, method and getattr(sessions[place], method)(*arguments))
            except Exception as error:
                answer = (str(error) or type(error).__name__, None)
            gc.enable()
            pickle.dump(answer, answers)
            answers.flush()


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
