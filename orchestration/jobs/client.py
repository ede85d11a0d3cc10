"""The Ray Jobs API, and the workspace's memory of what it has submitted."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from retentia.orchestration.errors import TOKEN_HINT, UsageError
from retentia.orchestration.redaction import SECRETS
from retentia.orchestration.store.folder_storage import write_whole
from retentia.orchestration.store.manifest import Stored
from retentia.orchestration.store.runs import fits
from retentia.orchestration.workspace import Workspace

_ENTRYPOINT = "python -m retentia.orchestration.cli.job"


class Submission(Stored):
    """A job, which has its run's id. The run appears in the store once the job has planned it."""

    run_id: str
    name: str
    address: str
    submitted_at: float

    def send(self, workspace: Workspace, bundle: Path) -> None:
        environment = {"working_dir": str(bundle), "env_vars": {"PYTHONDONTWRITEBYTECODE": "1"}}
        with self._client() as client:
            client.submit_job(
                entrypoint=_ENTRYPOINT, submission_id=self.run_id, runtime_env=environment
            )
        write_whole(_folder(workspace) / f"{self.run_id}.json", self.encode())

    def status(self) -> str:
        with self._client() as client:
            found = str(client.get_job_status(self.run_id).value)
        return {"FAILED": "failed", "STOPPED": "cancelled"}.get(found, "starting")

    def logs(self) -> str:
        with self._client() as client:
            printed = client.get_job_logs(self.run_id) or client.get_job_info(self.run_id).message
        return SECRETS.hide(printed or "")

    def stop(self) -> None:
        with self._client() as client:
            client.stop_job(self.run_id)

    @contextlib.contextmanager
    def _client(self) -> Iterator[Any]:
        from ray.exceptions import RayError
        from ray.job_submission import JobSubmissionClient

        logging.getLogger("ray").setLevel(logging.ERROR)
        logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.ERROR)
        try:
            yield JobSubmissionClient(self.address)
        except (OSError, RuntimeError, ValueError, RayError) as error:
            cause = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
            raise UsageError(
                f"The cluster at {self.address} cannot be used: {cause:.300}. {TOKEN_HINT}"
            ) from None


def unstarted(workspace: Workspace) -> list[Submission]:
    """The submissions whose runs are not in the store, newest first."""
    started = set(workspace.storage.list("runs"))
    files = sorted(_folder(workspace).glob("*.json"), reverse=True)
    return [
        Submission.model_validate_json(file.read_bytes())
        for file in files
        if file.stem not in started or workspace.runs.info(file.stem) is None
    ]


def find_unstarted(workspace: Workspace, run: str) -> Submission | None:
    """The submission that a user means by `run`, unless a run in the store is meant."""
    waiting = unstarted(workspace)
    started = set(workspace.storage.list("runs")) - {submission.run_id for submission in waiting}
    for submission in waiting:
        if run == "last":
            return submission if submission.run_id > max(started, default="") else None
        if fits(run, submission.run_id) and not any(fits(run, other) for other in started):
            return submission
    return None


def _folder(workspace: Workspace) -> Path:
    return workspace.private / "submitted"
