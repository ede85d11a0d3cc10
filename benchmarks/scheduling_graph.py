"""One graph, written out for Retentia, DVC and Snakemake as a user of each would write it."""

import json
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

FACTOR, MODULUS = 31, 1_000_003

_COMPUTE = """\
def compute(inputs, index, factor):
    values = [int(path.read_text()) for path in inputs]
    {total}
    return (total * factor + index) % {modulus}
"""
_PLAIN_TOTAL = "total = sum(values)"
_TORCH_TOTAL = "import torch\n\n    total = int(torch.tensor(values, dtype=torch.int64).sum())"

_STAGE = """\
from pathlib import Path

from compute import compute
from retentia.orchestration import Context, stage


@stage
def step(ctx: Context, inputs: list[Path] = [], *, index: int, factor: int) -> None:
    value = compute([folder / "value.txt" for folder in inputs], index, factor)
    (ctx.output / "value.txt").write_text(str(value))
    ctx.log({"value": value})
"""

_SCRIPT = """\
import sys
from pathlib import Path

from compute import compute

index, factor, output, *inputs = sys.argv[1:]
Path(output).write_text(str(compute(map(Path, inputs), int(index), int(factor))))
"""

_SNAKEFILE = """\
configfile: "config.json"

rule all:
    input: expand("out/s{index}.txt", index=range(len(config["needs"])))

rule step:
    input:
        code=["step.py", "compute.py"],
        values=lambda wildcards: expand("out/s{i}.txt", i=config["needs"][int(wildcards.index)]),
    output: "out/s{index}.txt"
    params: factor=config["factor"], python=config["python"]
    shell: "{params.python:q} step.py {wildcards.index} {params.factor} {output} {input.values}"
"""


@dataclass(frozen=True)
class Graph:
    """Layers of `width` stages. Each stage reads two of the layer before, or one in a chain."""

    stages: int
    width: int = 10
    torch: bool = False

    def needs(self, index: int) -> list[int]:
        layer, place = divmod(index, self.width)
        above = {(layer - 1) * self.width + (place + shift) % self.width for shift in (0, 1)}
        return sorted(above) if layer else []

    def values(self) -> dict[str, int]:
        """What each stage must write."""
        values: list[int] = []
        for index in range(self.stages):
            total = sum(values[other] for other in self.needs(index))
            values.append((total * FACTOR + index) % MODULUS)
        return {f"s{index}": value for index, value in enumerate(values)}


def write_retentia(graph: Graph, folder: Path) -> None:
    stages = {
        f"s{index}": {
            "uses": "steps:step",
            "needs": {"inputs": [f"s{other}" for other in graph.needs(index)]},
            "with": {"index": index, "factor": "${vars.factor}"},
        }
        for index in range(graph.stages)
    }
    spec = {"name": "graph", "vars": {"factor": FACTOR}, "stages": stages}
    _write(graph, folder, {"steps.py": _STAGE, "spec.yaml": yaml.dump(spec, sort_keys=False)})


def write_dvc(graph: Graph, folder: Path) -> None:
    stages = {}
    for index in range(graph.stages):
        inputs, output = [f"out/s{other}.txt" for other in graph.needs(index)], f"out/s{index}.txt"
        words = [shlex.quote(sys.executable), "step.py", str(index), "${factor}", output, *inputs]
        stages[f"s{index}"] = {
            "cmd": " ".join(words),
            "deps": ["step.py", "compute.py", *inputs],
            "outs": [output],
        }
    files = {
        "step.py": _SCRIPT,
        "params.yaml": yaml.dump({"factor": FACTOR}),
        "dvc.yaml": yaml.dump({"stages": stages}, sort_keys=False),
    }
    _write(graph, folder, files)
    (folder / "out").mkdir()


def write_snakemake(graph: Graph, folder: Path) -> None:
    needs = [graph.needs(index) for index in range(graph.stages)]
    config = json.dumps({"factor": FACTOR, "python": sys.executable, "needs": needs})
    _write(graph, folder, {"step.py": _SCRIPT, "Snakefile": _SNAKEFILE, "config.json": config})


def _write(graph: Graph, folder: Path, files: dict[str, str]) -> None:
    total = _TORCH_TOTAL if graph.torch else _PLAIN_TOTAL
    folder.mkdir(parents=True)
    (folder / "compute.py").write_text(_COMPUTE.format(total=total, modulus=MODULUS))
    for name, text in files.items():
        (folder / name).write_text(text)
