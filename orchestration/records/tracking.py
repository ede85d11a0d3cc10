"""MLflow's client, set up for a workspace and held to MLflow's limits."""

import logging
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING

from retentia.orchestration.digests import digest_value
from retentia.orchestration.records.results_view import typed_text
from retentia.orchestration.store.events import Point
from retentia.orchestration.workspace import Workspace

if TYPE_CHECKING:
    from mlflow.entities import Run

_LONGEST_NAME, _LONGEST_VALUE = 250, 6000
_PER_BATCH = {"params": 100, "tags": 100, "metrics": 800}  # 1,000 in all
_ALLOWED_NAME = re.compile(r"[\w\-. ]+(/[\w\-. ]+)*")


class Tracking:
    def __init__(self, workspace: Workspace) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        os.environ.setdefault("MLFLOW_CONFIGURE_LOGGING", "false")
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
        # A replay tries again by itself; MLflow's own retries would take minutes.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        warnings.filterwarnings("ignore", module="mlflow")
        from filelock import FileLock
        from mlflow import MlflowClient

        logging.getLogger("mlflow").setLevel(logging.ERROR)
        own = not os.environ.get("MLFLOW_TRACKING_URI")
        self._artifacts = (workspace.private / "artifacts").as_uri() if own else None
        self._experiments: dict[str, str] = {}
        # Two first users of one SQLite file would both create its tables.
        self._lock = FileLock(workspace.private / "mlflow.lock")
        with self._lock:
            self.client = MlflowClient(tracking_uri(workspace))

    def experiment(self, name: str) -> str:
        """The id of the experiment. A deleted one keeps its name, so the next takes a number."""
        if name not in self._experiments:
            with self._lock:
                candidate, count = name, 1
                while found := self.client.get_experiment_by_name(candidate):
                    if found.lifecycle_stage == "active":
                        break
                    count += 1
                    candidate = f"{name} ({count})"
                self._experiments[name] = (
                    found.experiment_id
                    if found
                    else self.client.create_experiment(candidate, self._artifacts)
                )
        return self._experiments[name]

    def runs_of(self, name: str, run_id: str) -> "Iterator[Run]":
        """What MLflow has of a run, with the runs that users have deleted there."""
        from mlflow.entities import ViewType

        token = None
        while True:
            page = self.client.search_runs(
                [self.experiment(name)],
                f"tags.`retentia.run_id` = '{run_id}'",
                ViewType.ALL,
                page_token=token,
            )
            yield from page
            if not (token := page.token):
                return

    def log(
        self,
        run: str,
        *,
        points: Iterable[Point] = (),
        params: Mapping[str, object] | None = None,
        tags: Mapping[str, object] | None = None,
    ) -> None:
        """Tags go with the last batch or after it, so that they can say how far the rest got."""
        from mlflow.entities import Metric, Param, RunTag

        metrics = [
            Metric(safe_name(name), value, int(time * 1000), step or 0)
            for name, step, value, time in points
        ]
        waiting = {
            "metrics": iter(metrics),
            "params": (Param(safe_name(k), _text(v)) for k, v in (params or {}).items()),
            "tags": (RunTag(safe_name(k), _text(v)) for k, v in (tags or {}).items()),
        }
        while True:
            batch = {kind: list(islice(waiting[kind], _PER_BATCH[kind])) for kind in _DATA}
            if all(len(batch[kind]) < _PER_BATCH[kind] for kind in _DATA):
                batch["tags"] = list(islice(waiting["tags"], _PER_BATCH["tags"]))
            if not any(batch.values()):
                return
            self.client.log_batch(run, **batch)  # type: ignore[arg-type]


_DATA = ("metrics", "params")


def tracking_uri(workspace: Workspace) -> str:
    path = str(workspace.root / "mlflow.db").replace("%", "%25").replace("?", "%3F")
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{path}"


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
