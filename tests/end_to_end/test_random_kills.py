"""Kills workers and the driver at random moments. RETENTIA_KILLS=100 gives the long form."""

import contextlib
import json
import os
import random
import subprocess
import time
from collections import Counter

import psutil
import pytest

from retentia.orchestration.workspace import Workspace
from tests.agreement import assert_records_agree, published
from tests.project import Project, wait_for

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("RETENTIA_KILLS", "6"))
STAGES = """
@stage
def work(ctx, data: list[Path], *, name: str):
    with open(os.environ["CALLS"], "a") as calls:
        print(name, time.time(), file=calls)
    total = 1
    for folder in data:
        first, second = ((folder / half).read_text() for half in "ab")
        assert first == second
        total += int(first)
    (ctx.output / "a").write_text(str(total))
    for step in range(8):
        ctx.log({"curve": total * step}, step=step)
        time.sleep(0.08)
    (ctx.output / "b").write_text(str(total))
    ctx.log({"total": total})
"""
SPEC = """
    vars: {era: 0, x: 0}
    stages:
      root: &work {uses: mine:work, needs: {data: []}, with: {name: "${vars.era}-"}, retries: 99}
      left: {<<: *work, needs: {data: root}, with: {name: "${vars.era}-left${vars.x}"}}
      both: {<<: *work, needs: {data: [root, left]}, with: {name: "${vars.era}-both${vars.x}"}}
    sweep: {grid: {vars.x: [0, 1, 2, 3, 4, 5]}}
"""


def family(run):
    with contextlib.suppress(psutil.Error):
        return psutil.Process(run.pid).children(recursive=True)
    return []


def is_named(process, *words):
    with contextlib.suppress(psutil.Error):
        title = " ".join(process.cmdline()[:3])
        return any(word in title for word in words)
    return False


def is_working(process):
    return is_named(process, "_run_stage")


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == "zombie"
    return True


def harass(run, chance, kills):
    """Kill workers until the run ends or the driver's turn comes."""
    if chance.random() < 0.85:  # otherwise it may die while it starts
        wait_for(lambda: run.poll() is not None or any(map(is_working, family(run))))
    while kills.total() < KILLS:
        time.sleep(chance.uniform(0, 2))
        if run.poll() is not None:
            return
        if kills.total() % 3 == 2 or chance.random() < 0.1:
            orphans = family(run)
            agents = [process for process in orphans if is_named(process, "Agent", "agent")]
            run.kill()
            run.wait()
            kills["driver"] += 1
            for agent in agents:  # Ray's agents take a minute to notice that they are alone
                with contextlib.suppress(psutil.NoSuchProcess):
                    agent.kill()
            wait_for(lambda found=orphans: all(map(is_gone, found)), 90)
            return
        if workers := list(filter(is_working, family(run))):
            with contextlib.suppress(psutil.NoSuchProcess):
                chance.choice(workers).kill()
                kills["worker"] += 1


def test_random_kills_lose_nothing_repeat_nothing_and_show_nothing_partial(tmp_path):
    cores = json.dumps({"CPU": 2})
    project = Project(tmp_path, CALLS=str(tmp_path / "calls"), RAY_OVERRIDE_RESOURCES=cores)
    project.write_stages("mine", STAGES)
    project.write("spec.yaml", SPEC)
    workspace, chance, kills = Workspace.at(tmp_path), random.Random(0), Counter()
    eras, seen, finished = 0, {}, False
    while kills.total() < KILLS or not finished:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with project.start("sweep", "spec.yaml", f"vars.era={eras}", **quiet) as run:
            harass(run, chance, kills)
        assert run.returncode in (0, -9)
        finished = run.returncode == 0
        eras += finished
        before, seen = seen, published(workspace)
        assert before.items() <= seen.items()
        for (manifest,) in seen.values():
            assert sorted(manifest.files) == ["a", "b"]
            assert workspace.outputs.is_whole(manifest)

    assert kills["driver"] and kills["worker"]
    assert len(seen) == 13 * eras
    ended = {each.provenance.options["name"]: each.published_at for (each,) in seen.values()}
    for name, started in map(str.split, (tmp_path / "calls").read_text().splitlines()):
        assert float(started) < ended[name]
    assert_records_agree(project)
    whole = project.sql("from results where status = 'done'")
    assert len(whole) >= 6 * eras
    assert {row["both.total"] for row in whole} == {4}
    assert "interrupted" in {row["status"] for row in project.sql("from runs")}
