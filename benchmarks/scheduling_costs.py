"""Retentia's own costs: of a stage, of planning, and of many metric points.

Each function yields the rows of a table.
"""

import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise, product
from pathlib import Path

import yaml
from scheduling_graph import Graph, write_retentia
from scheduling_tools import (
    RETENTIA,
    Retentia,
    call,
    check_values,
    mlflow_client,
    require,
    sql,
    timed,
)

_FEW = 10
_CURVES, _METRICS = 10, 10  # stages, and the metrics that each logs at every step

# The command has no switch for this, since every run is to reach MLflow.
_WITHOUT_MLFLOW = """\
from retentia.orchestration.cli.main import main
from retentia.orchestration.records import recorder

recorder.replays = lambda workspace: [recorder.DuckDBReplay(workspace)]
main()
"""

_CURVE = """\
from retentia.orchestration import Context, stage


@stage
def curve(ctx: Context, *, index: int, metrics: int, steps: int) -> None:
    for step in range(steps):
        ctx.log({f"m{number}": index + number + step for number in range(metrics)}, step=step)
"""


def stage_cost(
    stages: int, repeats: int, scratch: Path, against: Path | None = None
) -> Iterator[list[str]]:
    """What a stage adds to the whole command, with the store and DuckDB.

    `against` is the Python of another installation, whose runs alternate with this one's.
    """
    sizes = (_FEW, _FEW + stages)
    pythons = {"": sys.executable} | ({", the other": str(against.absolute())} if against else {})
    yield [
        "Graph",
        *(f"{size:,} stages" for size in sizes),
        "Per stage",
        *["Ratio"] * bool(against),
    ]
    for label, width in (("Layers of ten", 10), ("One chain", 1)):
        times: dict[tuple[str, int], list[float]] = defaultdict(list)
        for number, (_, size, which) in enumerate(product(range(repeats), sizes, pythons)):
            graph, folder = Graph(size, width), scratch / f"{width}-{number}"
            write_retentia(graph, folder)
            command = [pythons[which], "-c", _WITHOUT_MLFLOW, "run", "spec.yaml"]
            times[which, size].append(timed(command, folder))
            check_values(Retentia(), graph, folder)
            require(not (folder / "mlflow.db").exists(), "MLflow was not left aside.")
        medians = {x: [statistics.median(times[x, size]) for size in sizes] for x in pythons}
        costs = [(many - few) / stages for few, many in medians.values()]
        for (which, (few, many)), cost in zip(medians.items(), costs, strict=True):
            ratio = [f"{cost / costs[-1]:.2f}×"] * bool(against)
            yield [label + which, f"{few:.2f} s", f"{many:.2f} s", f"{cost * 1000:.1f} ms", *ratio]


def planning(stages: int, repeats: int, scratch: Path) -> Iterator[list[str]]:
    """`retentia plan` on a graph, and on one a tenth of its size."""
    sizes = (1, stages // 10, stages)
    times: dict[int, list[float]] = {size: [] for size in sizes}
    for size in times:
        write_retentia(Graph(size), scratch / str(size))
        shown = call([RETENTIA, "plan", "spec.yaml"], scratch / str(size))
        require(f"\n{size} to run" in shown, f"The plan does not have {size} stages to run.")
    for _ in range(repeats):
        for size in times:
            times[size].append(timed([RETENTIA, "plan", "spec.yaml"], scratch / str(size)))
    start, few, many = (statistics.median(times[size]) for size in sizes)
    yield ["Time", *(f"{size:,} stages" for size in sizes[1:]), "Ratio"]
    for label, less in (("The whole command", 0.0), ("Less that of a one-stage plan", start)):
        ratio = (many - less) / (few - less)
        yield [label, f"{few - less:.2f} s", f"{many - less:.2f} s", f"{ratio:.1f}×"]


def metric_points(points: int, repeats: int, scratch: Path) -> Iterator[list[str]]:
    """One run that logs the points, and then queries of it."""
    steps = points // (_CURVES * _METRICS)
    options = {"metrics": _METRICS, "steps": steps}
    stages = {
        f"s{index}": {"uses": "curves:curve", "with": {"index": index, **options}}
        for index in range(_CURVES)
    }
    (scratch / "curves.py").write_text(_CURVE)
    (scratch / "spec.yaml").write_text(yaml.dump({"name": "curves", "stages": stages}))
    started = time.time()
    whole = timed([RETENTIA, "run", "spec.yaml"], scratch)
    _check_points(scratch, steps)
    (run,) = sql(scratch, "select epoch(finished_at) as finished from runs")
    stored = run["finished"] - started

    def row(label: str, seconds: float) -> list[str]:
        return [label, f"{seconds:.2f} s", f"{seconds / stored:.2f}×"]

    yield [f"{steps * _CURVES * _METRICS:,} points", "Time", "Ratio"]
    yield row("`retentia run`, until the last stage is stored", stored)
    yield row("`retentia run`, until it returns", whole)
    for query in ("from results", "select stage, name, avg(value) from metrics group by all"):
        times = [timed([RETENTIA, "sql", query], scratch) for _ in range(repeats)]
        yield row(f"`retentia sql '{query}'`", statistics.median(times))


def _check_points(folder: Path, steps: int) -> None:
    """Every curve in DuckDB by its length and sum, and one of each stage in MLflow."""
    starts = {(f"s{i}", f"m{n}"): i + n for i in range(_CURVES) for n in range(_METRICS)}
    rows = sql(folder, "select stage, name, count(*) n, sum(value) total from metrics group by all")
    found = {(row["stage"], row["name"]): (row["n"], row["total"]) for row in rows}
    sums = {curve: (steps, sum(range(start, start + steps))) for curve, start in starts.items()}
    require(found == sums, "DuckDB does not have every point once.")

    (results,) = sql(folder, "from results")
    for (stage, name), start in starts.items():
        require(results[f"{stage}.{name}"] == start + steps - 1, "`results` has a wrong value.")

    client = mlflow_client(folder)
    for row in sql(folder, "from stages"):
        history = client.get_metric_history(row["mlflow_run_id"], "m0")
        kept = sorted(point.step for point in history)
        gaps = [later - earlier for earlier, later in pairwise(kept)]
        require((kept[0], kept[-1]) == (0, steps - 1), "MLflow lacks an end of a curve.")
        require(all(0 < gap <= 1 + steps / 50 for gap in gaps), "MLflow's curve has a hole.")
