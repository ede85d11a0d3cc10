"""The wheel, in an environment that has what it requires and none of the extras."""

import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.end_to_end.test_teach_facts import SMALL, STAGES, prepared
from tests.test_layers import FOLDERS, ROOT

pytestmark = pytest.mark.slow
KEYED = [
    f"stages.consolidate.with.keyed.{x}" for x in ("steps=4", "tag_steps=4", "similar_names=6")
]


def required():
    """The installed distributions that `pip install .` would bring."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pending, found = [(x, "") for x in project["dependencies"]], {}
    while pending:
        text, extra = pending.pop()
        wanted = Requirement(text)
        if wanted.marker is None or wanted.marker.evaluate({"extra": extra}):
            has = metadata.distribution(wanted.name)
            for extra in {"", *wanted.extras}:
                if (has.name, extra) not in found:
                    found[has.name, extra] = has
                    pending += [(x, extra) for x in has.requires or ()]
    return found.values()


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment's folder and its site-packages, with links to the libraries here."""
    top = tmp_path_factory.mktemp("wheel")
    source, environment = top / "source", top / "environment"
    for folder in FOLDERS:  # a build leaves files behind
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, source)
    venv.create(environment, symlinks=True)
    pip, offline = [sys.executable, "-m", "pip", "--quiet"], ["--no-deps", "--no-index"]
    subprocess.run([*pip, "wheel", *offline, "--no-build-isolation", source], cwd=top, check=True)
    into = ["--python", environment / "bin" / "python", "install", "--no-compile"]
    subprocess.run([*pip, *into, *offline, *top.glob("*.whl")], check=True)
    shutil.rmtree(source)

    packages = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
    entries = {file.parts[0]: has for has in required() for file in has.files}
    for name in entries.keys() - {"..", "__pycache__"}:
        (packages / name).symlink_to(entries[name].locate_file(name))
    return environment, packages


def files_in(top):
    found = (file for folder in FOLDERS for file in (top / folder).rglob("*") if file.is_file())
    return {file.relative_to(top) for file in found if "__pycache__" not in file.parts}


def test_the_wheel_has_every_file_of_the_source(installed):
    assert files_in(installed[1] / "retentia") == files_in(ROOT)


def test_the_demo_runs_from_the_wheel_without_any_tool_for_development(installed, tmp_path):
    environment, packages = installed
    assert not [x for x in ("pytest", "datasets", "lm_eval", "s3fs") if (packages / x).exists()]
    project = prepared(tmp_path, PYTHONPATH="")
    small = [x for x in SMALL if not x.startswith("stages.consolidate")]
    command = [environment / "bin" / "retentia", "run", "teach-facts", *small, *KEYED]
    subprocess.run(command, cwd=project.folder, env=project.environment, check=True, timeout=600)
    assert project.statuses() == dict.fromkeys(STAGES, "done")
    (results,) = project.sql("from results")
    assert results["facts.records"] == 2
    assert "evaluate.updated_efficacy" in results
