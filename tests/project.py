"""A user's folder, driven through the real `retentia` command."""

import json
import os
import subprocess
import sys
import tarfile
import textwrap
import time
from pathlib import Path

COMMAND = str(Path(sys.executable).with_name("retentia"))
PRELUDE = "import os, time\nfrom pathlib import Path\nfrom retentia.orchestration import *\n"


class Project:
    def __init__(self, folder, **environment):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("MLFLOW_", "RAY_"))}
        self.environment = inherited | {"HF_HUB_OFFLINE": "1"} | environment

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
        return json.loads(self.call("sql", query, "--format", "json").stdout)

    def statuses(self):
        """Each stage's status in the latest run."""
        rows = self.sql("from stages where run_id = (select max(run_id) from runs)")
        return {row["stage"]: row["status"] for row in rows}

    def mlflow_runs(self):
        from mlflow import MlflowClient

        client = MlflowClient(f"sqlite:///{self.folder / 'mlflow.db'}")
        experiments = [each.experiment_id for each in client.search_experiments()]
        return client, client.search_runs(experiments, max_results=50_000)


def released_project(folder):
    """The workspace that 0.1.0 wrote in another folder, with its runs' ids by name."""
    with tarfile.open(Path(__file__).with_name("released") / "workspace-0.1.0.tar.xz") as archive:
        archive.extractall(folder, filter="data")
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


def imported(stderr):
    """The top-level modules in the output of PYTHONPROFILEIMPORTTIME."""
    lines = [line for line in stderr.splitlines() if line.startswith("import time:")]
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
