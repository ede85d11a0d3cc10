"""The process that holds MLflow's client, and the writer that spares most runs its start."""

import math
import random
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import compress

import psutil
import pytest

from retentia.orchestration.records.mlflow_file import has_known_tables
from retentia.orchestration.records.mlflow_process import TrackingError
from retentia.orchestration.records.tracking import Tracking
from retentia.orchestration.workspace import Workspace
from tests.project import Project, has_ended, wait_for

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


@pytest.fixture
def workspace(project, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    workspace = Workspace.at(project.folder)
    workspace.prepare()
    return workspace


def test_after_an_error_and_after_its_death_the_next_call_works(project, workspace, monkeypatch):
    project.with_mlflow_tables()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{workspace.mlflow_database}")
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


def rows_after_random_calls(project):
    """Those of every table and the artifacts, with names in place of ids and folders."""
    workspace, chance = Workspace.at(project.folder), random.Random(0)
    workspace.prepare()
    client = project.mlflow_runs()[0]
    client.delete_experiment(client.create_experiment("gone", workspace.artifacts.as_uri()))
    client.create_experiment("by hand", str(project.folder / "elsewhere"))
    tracking, names = Tracking(workspace), {workspace.root.as_uri(): "", str(workspace.root): ""}
    values = [0.1, -2.5, 1e-320, 1 / 3, 0.0, math.nan, math.inf, -math.inf]
    for number, experiment in enumerate(["it's é", "gone", "by hand", "it's é"]):
        run = tracking.create_run(
            experiment, f"run {number}", 1.0 + number, {"retentia.run_id": "r"}
        )
        names[run] = f"id{number}"
        tracking.log_text(run, f"a: é{number}\n", "spec.yaml")
        for size in (400, 3, 30):
            points = [
                (f"m{chance.randrange(40)}", step, chance.choice(values), chance.choice([2.0, 3.5]))
                for step in chance.choices([None, -1, 1, 2], k=size)
            ]
            tracking.log(
                run, points=points, params={"p": "'\"é", f"p{size}": None}, tags={"t": size}
            )
        if number:
            tracking.end_run(run, chance.choice(["FINISHED", "FAILED", "KILLED"]), 9.0)
    tracking.delete_run(run)
    with pytest.raises(TrackingError, match=run):
        tracking.log(run, tags={"t": "too late"})

    def plain(found):
        text = repr(found)
        for old, new in names.items():
            text = text.replace(old, new)
        return text

    found = {x: plain(tracking.runs_of(x, "r")[0][::2]) for x in ("it's é", "gone")}
    found["all"] = [plain((x, sorted(y.items()), *z)) for x, y, *z in tracking.runs_of(None, "r")]
    found["files"] = sorted(plain((str(x), x.read_text())) for x in project.folder.rglob("*.yaml"))
    with sqlite3.connect(workspace.mlflow_database) as records:
        for (table,) in records.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
            rows = records.execute(f'SELECT * FROM "{table}"')
            kept = [
                not x[0].endswith(("creation_time", "update_time", "deleted_time", "later"))
                for x in rows.description
            ]
            found[table] = sorted(plain(list(compress(row, kept))) for row in rows)
    return found


def test_the_workspaces_file_gets_the_rows_that_mlflows_client_writes(tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    known, newer = (Project(tmp_path / x).with_mlflow_tables() for x in ("known", "newer"))
    with sqlite3.connect(newer.folder / "mlflow.db") as records:
        records.execute("ALTER TABLE tags ADD COLUMN added_later")
    assert [has_known_tables(x.folder / "mlflow.db") for x in (known, newer)] == [True, False]
    written = rows_after_random_calls(known)
    assert (len(written["all"]), len(written["files"]), len(written["latest_metrics"])) == (
        4,
        4,
        160,
    )
    assert written == rows_after_random_calls(newer)


def test_a_file_of_another_revision_is_left_to_mlflow_although_its_columns_are_known(
    project, workspace
):
    project.with_mlflow_tables()
    with sqlite3.connect(workspace.mlflow_database) as records:
        records.execute("UPDATE alembic_version SET version_num = 'later'")
    with pytest.raises(TrackingError, match="found version later"):
        Tracking(workspace).create_run("n", "first", 1.0, {})
    assert records.execute("SELECT * FROM runs").fetchall() == []


def test_runs_that_write_at_once_beside_a_reader_share_an_experiment_and_lose_nothing(
    project, workspace
):
    client, _ = project.with_mlflow_tables().mlflow_runs()

    def write(number):
        tracking = Tracking(workspace)
        run = tracking.create_run("n", str(number), 1.0, {})
        for step in range(5):
            tracking.log(run, points=[("m", step, number + step, 2.0)])
            assert client.get_run(run).data.metrics == {"m": number + step}
        return run

    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(write, range(4)))
    assert len({client.get_run(run).info.experiment_id for run in runs}) == 1
    assert [len(client.get_metric_history(run, "m")) for run in runs] == [5] * 4
