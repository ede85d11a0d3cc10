"""Checks and times all code that is meant for a GPU, and writes one JSON file.

    make gpu-check
    make gpu-check PARTS="kernels mixers"

It needs no network and no Ray. Each job has a process of its own, so a crash or a broken CUDA
context fails that job alone. Jobs run side by side, and then the kernels are timed one at a time.
Without a GPU it runs at tiny sizes, which checks only this script and the PyTorch paths.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import gpu_jobs
from measuring import describe

PACKAGES = {"torch", "triton", "transformers", "lightning"}
TIMING = 0.2  # the share of the time that is kept for timing, however slow another job is


class Job:
    """One process of `gpu_jobs.py`, which is killed at a deadline."""

    def __init__(self, part: str, name: str, scratch: Path) -> None:
        self.part, self.name, self._late = part, name, False
        self._rows, self._log = (scratch / f"{part}-{name}.{x}" for x in ("jsonl", "log"))

    def start(self, deadline: float) -> None:
        """Returns when the job has ended, or has compiled its kernels and waits to time them."""
        self._rows.touch()
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, gpu_jobs.__file__, self.part, self.name, self._rows],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"},
                text=True,
            )
        assert self._process.stdout
        with self._until(deadline):
            next((line for line in self._process.stdout if line.strip() == gpu_jobs.READY), None)

    def finish(self, deadline: float) -> list[dict[str, Any]]:
        with self._until(deadline):
            self._process.communicate("\n")
        rows = [json.loads(line) for line in self._rows.read_text().splitlines()]
        if code := self._process.returncode:
            cause = "It ran out of time." if self._late else f"Its process ended with code {code}."
            log = self._log.read_text(errors="replace")[-4000:]
            rows.append({"name": self.name, "passed": False, "error": f"{log}\n{cause}".strip()})
        return [{"part": self.part} | row for row in rows]

    @contextmanager
    def _until(self, deadline: float) -> Iterator[None]:
        timer = threading.Timer(deadline - time.monotonic(), self._kill)
        timer.daemon = True
        timer.start()
        yield
        timer.cancel()

    def _kill(self) -> None:
        self._late |= self._process.poll() is None
        self._process.kill()


def run(chosen: Sequence[tuple[str, str]], seconds: float) -> list[dict[str, Any]]:
    deadline = time.monotonic() + seconds
    with tempfile.TemporaryDirectory() as scratch:
        jobs = [Job(part, name, Path(scratch)) for part, name in chosen]
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
            list(pool.map(lambda job: job.start(deadline - TIMING * seconds), jobs))
        return [row for job in jobs for row in job.finish(deadline)]


def summary(row: dict[str, Any]) -> str:
    if "skipped" in row:
        return f"SKIP   {row['part']} {row['name']}  {row['skipped']}"
    times = [f"{form} {x['ms']:.2f} ms" for form, x in row.get("forms", {}).items()]
    details = ", ".join(times) if row["passed"] else row["error"].strip().splitlines()[-1][:200]
    return f"{'ok' if row['passed'] else 'FAILED':6} {row['part']} {row['name']}  {details}".strip()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = ", ".join(gpu_jobs.PARTS)
    parser.add_argument("parts", nargs="*", help=f"{parts}, or PART:JOB; by default all")
    parser.add_argument("--output", type=Path, default=Path("build/gpu-check.json"))
    parser.add_argument("--seconds", type=float, default=450, help="after which all jobs end")
    options = parser.parse_args()
    known = {f"{x}:{job}": (x, job) for x, part in gpu_jobs.PARTS.items() for job in part.jobs}
    wanted = set(options.parts or gpu_jobs.PARTS)
    if unknown := wanted - {*known, *gpu_jobs.PARTS}:
        parser.error(f"there is no part {min(unknown)}. The jobs are {', '.join(known)}.")
    options.output.parent.mkdir(parents=True, exist_ok=True)

    start = time.monotonic()
    rows = run([job for name, job in known.items() if wanted & {name, job[0]}], options.seconds)
    report = {
        "device": describe(gpu_jobs.DEVICE),
        "versions": {x.name: x.version for x in distributions() if x.name in PACKAGES},
        "seconds": round(time.monotonic() - start),
        "results": rows,
    }
    options.output.write_text(json.dumps(report, indent=1) + "\n")
    failed = sum(not row["passed"] for row in rows)
    print(*map(summary, rows), sep="\n")
    print(f"\n{failed} of {len(rows)} failed on {report['device']}, in {report['seconds']} s.")
    print(f"Wrote {options.output}")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
