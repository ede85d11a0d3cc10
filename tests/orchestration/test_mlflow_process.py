"""The process that holds MLflow's client."""

import subprocess
import sys

import psutil
import pytest

from retentia.orchestration.records.mlflow_process import TrackingError
from retentia.orchestration.records.tracking import Tracking
from retentia.orchestration.workspace import Workspace
from tests.project import wait_for

OPENING = """
import sys
from pathlib import Path
from retentia.orchestration.records.tracking import Tracking
from retentia.orchestration.workspace import Workspace
Tracking(Workspace.at(Path(sys.argv[1])))
input()
"""


def client_of(parent):
    (found,) = [c for c in parent.children() if "mlflow_client.py" in " ".join(c.cmdline())]
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def workspace(project, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    workspace = Workspace.at(project.folder)
    workspace.prepare()
    return workspace


def test_after_an_error_and_after_its_death_the_next_call_works(project, workspace):
    tracking = Tracking(workspace)
    run = tracking.create_run("n", "first", 1.0, {})
    with pytest.raises(TrackingError, match="no-such-run"):
        tracking.end_run("no-such-run", "FINISHED", 2.0)
    tracking.log(run, points=[("loss", 0, 0.5, 2.0)])

    client = client_of(psutil.Process())
    client.kill()
    wait_for(lambda: has_ended(client))
    with pytest.raises(TrackingError, match="died"):
        tracking.end_run(run, "FINISHED", 2.0)
    tracking.end_run(run, "FINISHED", 2.0)
    (found,) = project.mlflow_runs()[1]
    assert (found.info.status, found.data.metrics) == ("FINISHED", {"loss": 0.5})


def test_a_caller_killed_while_the_tables_are_made_leaves_no_process_and_no_damage(
    project, workspace
):
    command = [sys.executable, "-c", OPENING, project.folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=project.environment) as caller:
        try:
            wait_for(lambda: list(project.folder.glob("mlflow.db*")))
            client = client_of(psutil.Process(caller.pid))
        finally:
            caller.kill()
    wait_for(lambda: has_ended(client))

    Tracking(workspace).create_run("n", "first", 1.0, {})
    assert [run.info.run_name for run in project.mlflow_runs()[1]] == ["first"]
    assert [file.name for file in project.folder.glob("mlflow.db*")] == ["mlflow.db"]
