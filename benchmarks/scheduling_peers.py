"""The same graph under Retentia, DVC and Snakemake, cold and then cached.

Cold is the first run in a new folder. For Retentia that includes starting and stopping Ray, and
creating both databases. The peers log nothing, and `git init` and `dvc init` are not timed. Each
tool first runs two stages elsewhere, so that its files are in memory. Telemetry is off.
"""

import os
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import duckdb
from scheduling_graph import Graph
from scheduling_tools import Retentia, Tool, check_values, mlflow_client, require

_CACHED_RUNS = 3


def compare(
    tools: Sequence[Tool], graph: Graph, repeats: int, scratch: Path
) -> Iterator[list[str]]:
    """The rows of a table. Ratios are to the first tool."""
    for tool in tools:  # so that each finds its bytecode compiled and its files in memory
        tool.prepare(replace(graph, stages=2), scratch / f"{tool.name}-warm-up")
        tool.run(scratch / f"{tool.name}-warm-up")
    cold: dict[str, list[float]] = {tool.name: [] for tool in tools}
    cached: dict[str, list[float]] = {tool.name: [] for tool in tools}
    cached_cpu: dict[str, list[float]] = {tool.name: [] for tool in tools}
    for repeat in range(repeats):
        for tool in tools:
            (first, *later), cpu = _measure(tool, graph, scratch / f"{tool.name}-{repeat}")
            cached_cpu[tool.name] += cpu[1:]
            cold[tool.name].append(first)
            cached[tool.name] += later
            print(f"{tool.name}: {first:.1f} s cold, {later[0]:.1f} s cached", file=sys.stderr)

    ratio = "Over Retentia's"
    yield ["Tool", "Cold", ratio, "Cached", ratio, "Cached, CPU time", ratio]
    for tool in tools:
        row = [f"{tool.name} {tool.version()}"]
        for times in (cold, cached, cached_cpu):
            own, ours = (statistics.median(times[each.name]) for each in (tool, tools[0]))
            row += [f"{own:.2f} s", f"{own / ours:.2f}×"]
        yield row


def _measure(tool: Tool, graph: Graph, folder: Path) -> tuple[list[float], list[float]]:
    """The seconds of a cold run and of the cached ones after it, by the clock and on the CPU."""
    tool.prepare(graph, folder)
    seconds, cpu, written = [], [], []
    for runs in range(1, 2 + _CACHED_RUNS):
        started, used = time.perf_counter(), _cpu_of_children()
        tool.run(folder)
        seconds.append(time.perf_counter() - started)
        cpu.append(_cpu_of_children() - used)
        if isinstance(tool, Retentia):
            _check_records(graph, folder, runs)
        written.append(check_values(tool, graph, folder))
        require(written[-1] == written[0], f"{tool.name} ran a cached stage again.")
    return seconds, cpu


def _cpu_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _check_records(graph: Graph, folder: Path, runs: int) -> None:
    """Both databases are read directly, since `retentia sql` would first write what is missing."""
    values = graph.values()
    with duckdb.connect(folder / "results.duckdb", read_only=True) as connection:
        query = "SELECT map(list(stage), list(value)) FROM metrics GROUP BY run_id"
        in_duckdb = [found for (found,) in connection.execute(query).fetchall()]
    require(in_duckdb == [values] * runs, "DuckDB was not complete when the command ended.")

    client = mlflow_client(folder)
    experiment = client.get_experiment_by_name("graph").experiment_id
    found = client.search_runs([experiment], "status = 'FINISHED'", max_results=50_000)
    trials = [run.data.metrics for run in found if "mlflow.parentRunId" not in run.data.tags]
    stages = {
        run.info.run_name: run.data.metrics.get("value")
        for run in found
        if "mlflow.parentRunId" in run.data.tags
    }
    finals = {f"{stage}.value": value for stage, value in values.items()}
    whole = stages == values and trials == [finals] * runs
    require(whole, "MLflow was not complete when the command ended.")
