"""`make gpu-check`, on a CPU at tiny sizes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from retentia.components.editing.table import ENTRIES

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "gpu_check.py"


def check(folder, *arguments, **environment):
    done = subprocess.run(
        [sys.executable, SCRIPT, *arguments, "--output", folder / "check.json"],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""} | environment,
        capture_output=True,
        text=True,
    )
    rows = json.loads((folder / "check.json").read_text())["results"]
    return done.returncode, {row["name"]: row for row in rows}


def test_every_kernel_editor_and_mixer_is_checked_without_ray(tmp_path):
    (tmp_path / "ray.py").write_text("raise ImportError('no Ray here')")
    code, rows = check(tmp_path, "kernels", "editors", "mixers", PYTHONPATH=str(tmp_path))
    assert not [row["error"] for row in rows.values() if not row["passed"]] and code == 0
    assert {*ENTRIES, "hope", "titans", "moe", "simplehc"} <= set(rows)
    assert 0 < rows["mhc [9, 24]"]["differences"]["pytorch"] < 0.04
    assert rows["distillation [5, 24, 300, 4], timed"]["forms"]["chunked"]["peak_mib"] > 0


def test_it_goes_on_after_a_job_that_fails(tmp_path):
    (tmp_path / "transformers.py").write_text("raise ImportError('a broken installation')")
    code, rows = check(tmp_path, "editors:1", "kernels:structural", PYTHONPATH=str(tmp_path))
    assert code == 1 and "a broken installation" in rows["1"]["error"]
    assert rows["structural [9, 24, 3], timed"]["passed"]


def test_a_job_ends_at_the_deadline(tmp_path):
    code, rows = check(tmp_path, "kernels:mhc", "--seconds", "0.1")
    assert code == 1 and rows["mhc"]["error"].endswith("It ran out of time.")
