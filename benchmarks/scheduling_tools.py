"""Runs each tool's own command on the graph, and reads back what it wrote."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, Protocol

from scheduling_graph import Graph, write_dvc, write_retentia, write_snakemake

CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
RETENTIA = str(Path(sys.executable).with_name("retentia"))

# These would point a tool elsewhere, or make it compile its source at each start.
_DROPPED = ("MLFLOW_", "RAY_", "DVC_", "SNAKEMAKE_", "GIT_", "PYTHONDONTWRITEBYTECODE")
_OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "DVC_NO_ANALYTICS": "1", "HF_HUB_OFFLINE": "1"}


class Tool(Protocol):
    name: str

    def version(self) -> str: ...

    def prepare(self, graph: Graph, folder: Path) -> None:
        """Write the project. This is not timed."""

    def run(self, folder: Path) -> None: ...

    def outputs(self, folder: Path) -> dict[str, Path]:
        """The file that each stage of the latest run wrote or found."""


class Retentia:
    name = "Retentia"

    def version(self) -> str:
        return metadata.version("retentia")

    def prepare(self, graph: Graph, folder: Path) -> None:
        write_retentia(graph, folder)

    def run(self, folder: Path) -> None:
        call([RETENTIA, "run", "spec.yaml"], folder)

    def outputs(self, folder: Path) -> dict[str, Path]:
        rows = sql(folder, "from stages where run_id = (select max(run_id) from runs)")
        return {row["stage"]: Path(row["output"], "value.txt") for row in rows}


class Dvc:
    name = "DVC"

    def __init__(self, program: str, scratch: Path) -> None:
        self._program = program
        settings = scratch / "dvc-settings"
        settings.mkdir()
        (settings / "config").write_text("[core]\nanalytics = false\ncheck_update = false\n")
        self._environment = {
            "DVC_GLOBAL_CONFIG_DIR": str(settings),
            "DVC_SITE_CACHE_DIR": str(scratch / "dvc-cache"),
        }

    def version(self) -> str:
        return call([self._program, "--version"], Path.cwd(), **self._environment).strip()

    def prepare(self, graph: Graph, folder: Path) -> None:
        write_dvc(graph, folder)
        call(["git", "init"], folder)
        call([self._program, "init"], folder, **self._environment)

    def run(self, folder: Path) -> None:
        call([self._program, "repro"], folder, **self._environment)

    def outputs(self, folder: Path) -> dict[str, Path]:
        return {file.stem: file for file in folder.glob("out/*.txt")}


class Snakemake:
    name = "Snakemake"

    def __init__(self, program: str, scratch: Path) -> None:
        self._program = program
        self._environment = {"XDG_CACHE_HOME": str(scratch / "snakemake-cache")}

    def version(self) -> str:
        return call([self._program, "--version"], Path.cwd(), **self._environment).strip()

    def prepare(self, graph: Graph, folder: Path) -> None:
        write_snakemake(graph, folder)

    def run(self, folder: Path) -> None:
        call([self._program, "--cores", str(CORES)], folder, **self._environment)

    def outputs(self, folder: Path) -> dict[str, Path]:
        return {file.stem: file for file in folder.glob("out/*.txt")}


def call(command: Sequence[str], folder: Path, **environment: str) -> str:
    """What a command prints. If it fails, so does the benchmark."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_DROPPED)}
    done = subprocess.run(
        command,
        cwd=folder,
        env=inherited | _OFFLINE | environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    require(done.returncode == 0, f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def timed(command: Sequence[str], folder: Path) -> float:
    started = time.perf_counter()
    call(command, folder)
    return time.perf_counter() - started


def sql(folder: Path, query: str) -> list[dict[str, Any]]:
    return json.loads(call([RETENTIA, "sql", query, "--format", "json"], folder))


def require(holds: object, problem: str) -> None:
    if not holds:
        raise SystemExit(f"error: {problem}")


def check_values(tool: Tool, graph: Graph, folder: Path) -> dict[Path, int]:
    """Compare every output with the graph's own arithmetic. Returns when each was written."""
    files = tool.outputs(folder)
    found = {stage: int(file.read_text()) for stage, file in files.items()}
    require(found == graph.values(), f"{tool.name} computed other values than the graph's.")
    return {file: file.stat().st_mtime_ns for file in files.values()}


def mlflow_client(folder: Path) -> Any:
    os.environ |= _OFFLINE
    from mlflow import MlflowClient

    return MlflowClient(f"sqlite:///{folder / 'mlflow.db'}")
