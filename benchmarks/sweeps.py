"""Times a sweep of `teach-facts` over rates and the training's seed, beside separate cold runs.

    python benchmarks/sweeps.py
    python benchmarks/sweeps.py --facts 1 --rates 2 --seeds 2 --cold 1

Each command starts in an empty workspace. It fails unless each cold run wrote the same weights as
its trial, bit for bit. With the defaults it takes many hours on one CPU core.
"""

import argparse
import json
import tempfile
import time
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from scheduling import at_least, print_table
from scheduling_tools import CORES, RETENTIA, call, require, sql

from retentia.orchestration import shipped_file
from retentia.orchestration.environment import hardware

RATE, SEED = "vars.lr", "stages.consolidate.with.seed"
FACTS, STEPS = 12, 72  # of the shipped spec
TRIALS = 16  # a smaller sweep is also extrapolated to this many


class Trial(NamedTuple):
    training: float  # the seconds of `cortex.consolidate`
    seconds: float  # of all stages that were computed for it
    weights: bytes


def shrunk(facts: int, folder: Path) -> list[str]:
    """Overrides for fewer facts, with steps, generic questions and the probe in proportion."""

    def sample(name: str, heading: int) -> Path:
        lines = shipped_file(name).read_text(encoding="utf-8").splitlines(keepends=True)
        kept = [x for i, x in enumerate(lines[heading:]) if i % FACTS < facts]
        (folder / name).write_text("".join(lines[:heading] + kept), encoding="utf-8")
        return folder / name

    return [
        f"vars.count={facts}",
        f"vars.probe={sample('general-probe.csv', 1)}",
        f"stages.rehearse.with.generic={sample('generic-questions.txt', 0)}",
        f"stages.consolidate.with.steps={STEPS * facts // FACTS}",
    ]


def run(command: str, overrides: list[str]) -> tuple[float, list[Trial], int]:
    """The command's seconds, its trials, and the bytes of its store."""
    with tempfile.TemporaryDirectory(prefix="sweeps-") as name:
        folder, started = Path(name), time.perf_counter()
        call([RETENTIA, command, "teach-facts", *overrides], folder, HF_HUB_OFFLINE="0")
        seconds = time.perf_counter() - started
        rows = sql(folder, "from stages where stage in ('consolidate', 'evaluate') order by trial")
        trials = [
            Trial(
                row["seconds"],
                sum(x["seconds"] for x in rows if x["trial"] == row["trial"]),
                Path(row["output"], "delta-0.safetensors").read_bytes(),
            )
            for row in rows
            if row["stage"] == "consolidate"
        ]
        files = (x for x in (folder / ".retentia").rglob("*") if not x.is_symlink())
        return seconds, trials, sum(file.stat().st_size for file in files)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("overrides", nargs="*", metavar="KEY=VALUE", help="for every run, such as vars.model=…")
    add("--rates", type=at_least(1), default=4, help="from 0.01 down, each 0.7 of the last (4)")
    add("--seeds", type=at_least(1), default=4, help="of the training (4)")
    add("--cold", type=at_least(1), help="run only so many separately, and scale their mean (all)")
    add("--facts", type=int, choices=range(1, FACTS + 1), default=FACTS, help=shrunk.__doc__)
    given = parser.parse_args()
    rates = [round(0.01 * 0.7**i, 9) for i in range(given.rates)]
    grid = {RATE: rates, SEED: list(range(given.seeds))}
    points = list(product(*grid.values()))
    count = len(points)
    if count < 2:
        parser.error("a sweep needs two trials at least. Raise --rates or --seeds.")
    print(f"{hardware('cpu', CORES)['cpu']}, {CORES} cores; facts: {given.facts}", flush=True)

    with tempfile.TemporaryDirectory(prefix="sweeps-") as name:
        shared = (shrunk(given.facts, Path(name)) if given.facts < FACTS else []) + given.overrides
        swept = [f"sweep.grid.{key}={json.dumps(values)}" for key, values in grid.items()]
        seconds, trials, stored = run("sweep", shared + swept)
        each = ", ".join(f"{trial.training:.1f}" for trial in trials)
        print(f"The sweep took {seconds:.1f} s, and its trainings {each}.", flush=True)
        colds = []
        for (rate, seed), trial in [*zip(points, trials, strict=True)][::-1][: given.cold]:
            colds.append(run("run", [*shared, f"{RATE}={rate}", f"{SEED}={seed}"]))
            same = colds[-1][1][0].weights == trial.weights
            require(same, f"Rate {rate} with seed {seed} gave other weights than in the sweep.")

    # The slowest training is the one that computed what the others found.
    _, *later = sorted(trials, reverse=True)
    figures = {  # of the sweep, of one more trial in it, and of one cold run
        "Whole runs": (seconds, fmean(x.seconds for x in later), fmean(x[0] for x in colds)),
        "Training": (
            sum(x.training for x in trials),
            fmean(x.training for x in later),
            fmean(x[1][0].training for x in colds),
        ),
    }
    rows = [["", "Trials", "Sweep (s)", "Separate (s)", "Ratio"]]
    for total, (what, (sweep, further, cold)) in product(
        sorted({count, max(count, TRIALS)}), figures.items()
    ):
        ours, label = sweep + (total - count) * further, ", extrapolated" * (total > count)
        cells = f"{ours:.1f}", f"{total * cold:.1f}", f"{ours / (total * cold):.2f}"
        rows.append([what, f"{total}{label}", *cells])
    print_table(f"Cold runs: {len(colds)}, whose mean is taken for each trial", rows)
    print(f"\nThe sweep stored {stored / 1e6:.0f} MB, and a cold run {colds[0][2] / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
