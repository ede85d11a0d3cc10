"""Times Retentia's scheduling, beside DVC and Snakemake and by itself.

    python benchmarks/scheduling.py --peers .peers/bin
    python benchmarks/scheduling.py planning points
    python benchmarks/scheduling.py stage-cost --against ../earlier/.venv/bin/python

Each part prints a Markdown table when it ends, and fails if a tool computed a wrong result.
A time is that of a whole command. docs/results.md has the figures.
"""

import argparse
import platform
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from scheduling_costs import metric_points, planning, stage_cost
from scheduling_graph import Graph
from scheduling_peers import compare
from scheduling_tools import CORES, Dvc, Retentia, Snakemake, Tool, require

from retentia.orchestration.environment import hardware

PARTS = ("trivial", "torch", "stage-cost", "planning", "points")


def at_least(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return count


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
    add("--peers", type=Path, metavar="DIR", help="holds dvc and snakemake; by default the PATH")
    add("--against", type=Path, metavar="PYTHON", help="of another installation, for stage-cost")
    for flag, least, default, meaning in (
        ("--stages", 1, 200, "of the graph that all three tools run"),
        ("--cost-stages", 1, 1000, "that stage-cost adds to a small graph"),
        ("--plan-stages", 20, 10_000, "planned, beside a tenth as many"),
        ("--points", 100, 1_000_000, "logged by one run"),
        ("--repeats", 1, 3, "of each measurement, whose median is shown"),
        ("--torch-repeats", 1, 1, "the same for the torch part, where the peers take minutes"),
    ):
        add(flag, type=at_least(least), default=default, metavar="N", help=f"{meaning} ({default})")
    arguments = parser.parse_args()
    if unknown := [part for part in arguments.parts if part not in PARTS]:
        parser.error(f"there is no part '{unknown[0]}'. Choose from {', '.join(PARTS)}.")
    return arguments


def find_tools(peers: Path | None, scratch: Path) -> list[Tool]:
    def program(name: str) -> str:
        found = shutil.which(name, path=peers)
        place = peers or "the PATH"
        require(found, f"{name} is not in {place}. Install the extra `peers`, and give --peers.")
        return str(Path(found or name).absolute())

    return [Retentia(), Dvc(program("dvc"), scratch), Snakemake(program("snakemake"), scratch)]


def print_table(title: str, rows: Iterable[list[str]]) -> None:
    header, *body = rows
    print(f"\n{title}:\n")
    for row in (header, ["---", *["---:"] * (len(header) - 1)], *body):
        print(f"| {' | '.join(row)} |", flush=True)


def main() -> None:
    given = read_arguments()
    parts = dict.fromkeys(given.parts or PARTS)
    with tempfile.TemporaryDirectory(prefix="scheduling-") as folder:
        scratch = Path(folder)
        tools = find_tools(given.peers, scratch) if parts.keys() & {"trivial", "torch"} else []
        machine = f"{hardware('cpu', CORES)['cpu']}, {CORES} cores"
        print(f"{machine}, {platform.system()}, Python {platform.python_version()}", flush=True)
        for part in parts:
            (here := scratch / part).mkdir()
            match part:
                case "trivial":
                    rows = compare(tools, Graph(given.stages), given.repeats, here)
                    print_table(f"{given.stages} trivial stages", rows)
                case "torch":
                    graph = Graph(given.stages, torch=True)
                    rows = compare(tools, graph, given.torch_repeats, here)
                    print_table(f"{given.stages} stages that import torch", rows)
                case "stage-cost":
                    rows = stage_cost(given.cost_stages, given.repeats, here, given.against)
                    print_table("Scheduling and storing, MLflow aside", rows)
                case "planning":
                    print_table("Planning", planning(given.plan_stages, given.repeats, here))
                case "points":
                    print_table("Metric points", metric_points(given.points, given.repeats, here))


if __name__ == "__main__":
    main()
