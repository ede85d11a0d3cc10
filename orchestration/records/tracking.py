"""Where a workspace's MLflow records go, held to MLflow's limits."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any

from retentia.orchestration.digests import digest_value
from retentia.orchestration.records.duckdb_replay import typed_text
from retentia.orchestration.records.mlflow_client import follow_move
from retentia.orchestration.records.mlflow_file import MLflowFile, has_known_tables
from retentia.orchestration.records.mlflow_process import CLIENT
from retentia.orchestration.store.events import Point
from retentia.orchestration.workspace import Workspace

_LONGEST_NAME, _LONGEST_VALUE = 250, 6000
_MOST_METRICS, _MOST_PARAMS, _MOST_TAGS = 800, 100, 100  # in a batch, which holds 1,000 in all
_ALLOWED_NAME = re.compile(r"[\w\-. ]+(/[\w\-. ]+)*")


class Tracking:
    """Runs are named by MLflow's ids, and times are in seconds."""

    def __init__(self, workspace: Workspace) -> None:
        uri = os.environ.get("MLFLOW_TRACKING_URI") or None
        lock, artifacts = workspace.private / "mlflow.lock", workspace.artifacts.as_uri()
        file = workspace.mlflow_database
        self._place = (uri, file, lock, artifacts)
        self._artifacts = None if uri else artifacts
        self._experiments: dict[str, str] = {}
        # The process may have started before a stage's module set credentials, as from a `.env`.
        self._environment = dict(os.environ)
        if uri or not has_known_tables(file):
            self._call_client(None)
        self._file = None
        if not uri and has_known_tables(file):
            follow_move(file, artifacts)
            self._file = MLflowFile(file, workspace.artifacts, self._call_client)

    def runs_of(
        self, name: str | None, run_id: str
    ) -> list[tuple[str, dict[str, str], bool, bool]]:
        """What the experiment `name`, or any, has of a run: id, tags, ended and deleted."""
        found, runs = self._call("search", name and self._experiment(name), run_id), []
        for run, tags, status, stage in found:
            # A driver that seemed gone may have come back, and written more.
            ended = status != "RUNNING" and tags.get("retentia.interrupted") != "true"
            runs.append((run, tags, ended, stage != "active"))
        return runs

    def create_run(self, experiment: str, name: str, time: float, tags: dict[str, str]) -> str:
        experiment_id = self._experiment(experiment)
        return str(self._call("create_run", experiment_id, int(time * 1000), tags, name))

    def log_text(self, run: str, text: str, name: str) -> None:
        self._call("log_text", run, text, name)

    def log(
        self,
        run: str,
        *,
        points: Iterable[Point] = (),
        params: Mapping[str, object] | None = None,
        tags: Mapping[str, object] | None = None,
    ) -> None:
        """Tags go with the last batch or after it, so that they can say how far the rest got."""
        metrics_left = (
            (safe_name(name), value, int(time * 1000), step or 0)
            for name, step, value, time in points
        )
        params_left = ((safe_name(k), _text(v)) for k, v in (params or {}).items())
        tags_left = ((safe_name(k), _text(v)) for k, v in (tags or {}).items())
        while True:
            some_metrics = list(islice(metrics_left, _MOST_METRICS))
            some_params = list(islice(params_left, _MOST_PARAMS))
            is_last = len(some_metrics) < _MOST_METRICS and len(some_params) < _MOST_PARAMS
            some_tags = list(islice(tags_left, _MOST_TAGS if is_last else 0))
            if not (some_metrics or some_params or some_tags):
                return
            self._call("log_batch", run, some_metrics, some_params, some_tags)

    def end_run(self, run: str, status: str, time: float) -> None:
        self._call("set_terminated", run, status, int(time * 1000))

    def delete_run(self, run: str) -> None:
        self._call("delete_run", run)

    def delete_tag(self, run: str, name: str) -> None:
        self._call("delete_tag", run, name)

    def _experiment(self, name: str) -> str:
        if name not in self._experiments:
            self._experiments[name] = self._call("experiment", name, self._artifacts)
        return self._experiments[name]

    def _call(self, method: str, *arguments: object) -> Any:
        if self._file:
            return getattr(self._file, method)(*arguments)
        return self._call_client(method, *arguments)

    def _call_client(self, method: str | None, *arguments: object) -> Any:
        return CLIENT.call(self._place, self._environment, method, arguments)


@lru_cache(maxsize=4096)
def safe_name(name: str) -> str:
    """A name that MLflow accepts. A changed one ends in a hash, so that two stay two."""
    is_path = any(part.startswith("..") or part == "." for part in name.split("/"))
    if len(name) <= _LONGEST_NAME and _ALLOWED_NAME.fullmatch(name) and not is_path:
        return name
    plain = re.sub(r"[^\w\-. ]|^\.", "_", name)
    return f"{plain[: _LONGEST_NAME - 7]}-{digest_value(name)[:6]}"


def _text(value: object) -> str:
    text = typed_text(value)[0]
    return "null" if text is None else text[:_LONGEST_VALUE]
