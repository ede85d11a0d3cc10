"""A user's folder, driven through the real `retentia` command."""

import functools
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import textwrap
import time
from pathlib import Path

import psutil

COMMAND = str(Path(sys.executable).with_name("retentia"))
PRELUDE = "import os, time\nfrom pathlib import Path\nfrom retentia.orchestration import *\n"
# With one core, one worker imports torch, and no threads wait for each other on a tiny model.
DEFAULTS = {"HF_HUB_OFFLINE": "1", "RAY_OVERRIDE_RESOURCES": '{"CPU": 1}'}


class Project:
    def __init__(self, folder, **environment):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("MLFLOW_", "RAY_"))}
        self.environment = inherited | DEFAULTS | environment

    def with_mlflow_tables(self):
        """Spares the first run the seconds that MLflow takes to make them."""
        shutil.copy(Path(_empty_mlflow().name, "mlflow.db"), self.folder)
        return self

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def write_stages(self, name, text):
        return self.write(f"{name}.py", PRELUDE + textwrap.dedent(text))

    def start(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return subprocess.Popen(
            [COMMAND, *map(str, arguments)],
            cwd=self.folder,
            env=self.environment,
            text=True,
            start_new_session=True,
            **options,
        )

    def call(self, *arguments, code=0, **environment):
        done = subprocess.run(
            [COMMAND, *map(str, arguments)],
            cwd=self.folder,
            env=self.environment | environment,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def sql(self, query):
        """The command's rows. It runs in this process, unless it needs a cluster's keys."""
        from typer.testing import CliRunner

        from retentia.orchestration.cli.main import app

        command = ["sql", query, "--format", "json"]
        if "AWS_ENDPOINT_URL" in self.environment:
            return json.loads(self.call(*command).stdout)
        command += ["--workspace", str(self.folder)]
        return json.loads(CliRunner().invoke(app, command, catch_exceptions=False).stdout)

    def statuses(self):
        """Each stage's status in the latest run."""
        rows = self.sql("from stages where run_id = (select max(run_id) from runs)")
        return {row["stage"]: row["status"] for row in rows}

    def mlflow_runs(self):
        from mlflow import MlflowClient

        client = MlflowClient(f"sqlite:///{self.folder / 'mlflow.db'}")
        experiments = [each.experiment_id for each in client.search_experiments()]
        return client, client.search_runs(experiments, max_results=50_000)


@functools.cache
def _empty_mlflow():
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    made = tempfile.TemporaryDirectory()
    SqlAlchemyStore(f"sqlite:///{made.name}/mlflow.db", f"file://{made.name}/.retentia/artifacts")
    return made


@functools.cache
def _released():
    unpacked = tempfile.TemporaryDirectory()
    with tarfile.open(Path(__file__).with_name("released") / "workspace-0.1.0.tar.xz") as archive:
        archive.extractall(unpacked.name, filter="data")
    return unpacked


def released_project(folder):
    """The workspace that 0.1.0 wrote in another folder, with its runs' ids by name."""
    shutil.copytree(_released().name, folder, symlinks=True, dirs_exist_ok=True)
    project = Project(folder)
    ids = sorted(path.name for path in (folder / ".retentia/store/runs").iterdir())
    project.runs = dict(zip(("facts", "sequence", "training"), ids, strict=True))
    return project


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.1)
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def imported(stderr):
    """The top-level modules in the output of PYTHONPROFILEIMPORTTIME."""
    lines = [line for line in stderr.splitlines() if line.startswith("import time:")]
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
