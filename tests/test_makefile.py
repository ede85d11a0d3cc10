"""What each target installs, with a stand-in for pip."""

import shutil
import subprocess

import pytest

from tests.test_layers import ROOT


@pytest.mark.parametrize(
    ("targets", "installed"),
    [
        (["demo", "demo", "test", "test", "demo"], [".", ".[dev]"]),
        (["test", "demo", "gpu-check"], [".[dev]"]),
        (["demo", "gpu-check"], [".", ".[dev]"]),
        (["gpu-check"], []),
    ],
)
def test_each_target_installs_what_it_needs_once_in_any_order(project, targets, installed):
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, project.folder)
    for name in ("python", "pytest", "retentia"):
        project.write(f".venv/bin/{name}", "#!/bin/sh\n").chmod(0o755)
    pip = '#!/bin/sh\nfor last; do :; done\necho "$last" >> asked\n'
    project.write(".venv/bin/pip", pip).chmod(0o755)
    asked = project.write("asked", "")
    for target in targets:
        command = ["make", target, "PYTHON=true"]
        subprocess.run(command, cwd=project.folder, check=True, capture_output=True)
    assert asked.read_text().split() == installed
