"""The shipped sbatch script, with real nodes on loopback and stand-ins for Slurm's commands."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.clusters.servers import Server
from tests.ports import HOST, free_ports
from tests.project import COMMAND, Project, has_ended, wait_for

# It runs its command here.
SRUN = """
#!/bin/bash
while [[ $1 == --* ]]; do shift; done
exec "$@"
"""
STAGES = """
@stage
def fit(ctx, *, size: int):
    if size > 1 and not ctx.checkpoint.done:
        with ctx.checkpoint.write() as folder:
            (folder / "raylet").write_text(str(os.getppid()))
        ctx.log({"waiting": 1})
        time.sleep(600)
    begun_on = int((ctx.checkpoint.folder / "raylet").read_text()) if size > 1 else 0
    ctx.log({"score": size, "begun_on": begun_on})
"""
SPEC = """
vars: {size: 1}
stages:
  fit: {uses: "mine:fit", with: {size: "${vars.size}"}, resources: {cpu: 1}}
sweep:
  grid: {vars.size: [1, 2, 3]}
"""
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@pytest.fixture
def job(tmp_path, disks):
    path = os.pathsep.join([str(tmp_path / "bin"), str(Path(COMMAND).parent), os.defpath])
    slurm = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "2", "SLURM_CPUS_PER_TASK": "1"}
    project = Project(tmp_path, PATH=path, RAY_TMPDIR=str(disks), **slurm, **LOOPBACK)
    project.write("bin/srun", SRUN).chmod(0o755)
    project.write("bin/scontrol", '#!/bin/sh\necho "$@" > asked\n').chmod(0o755)
    project.write("sweep.sbatch", project.call("slurm").stdout)
    return project


@pytest.mark.slow
def test_a_sweep_that_nears_the_time_limit_is_requeued_and_resumes(job):
    job.with_mlflow_tables().write_stages("mine", STAGES)
    command = ["bash", "sweep.sbatch", job.write("spec.yaml", SPEC), "--tag=best"]
    first = Server(job.folder, command, job.environment)
    try:
        first.wait_until(lambda: events(job).count('["waiting",') == 2)
        script, *started = first.processes()
        raylets = {x.pid for x in started if not has_ended(x) and x.name() == "raylet"}
        check_the_token(job, started)
        script.send_signal(signal.SIGUSR1)
        wait_for(lambda: not first.processes())
    finally:
        first.kill()
    assert (job.folder / "asked").read_text() == "requeue 7\n"
    wait_for(lambda: all(map(has_ended, started)))

    environment = job.environment | {"SLURM_RESTART_COUNT": "1"}
    subprocess.run(command, cwd=job.folder, env=environment, check=True, timeout=300)
    assert [x["status"] for x in job.sql("from runs order by run_id")] == ["cancelled", "done"]
    assert job.sql("select run_id from tags") == job.sql("select max(run_id) run_id from runs")
    last = "where run_id = (select max(run_id) from runs) order by trial"
    assert [x["status"] for x in job.sql(f"from stages {last}")] == ["cached", "done", "done"]
    rows = job.sql(f"from results {last}")
    assert [row["fit.score"] for row in rows] == [1, 2, 3]
    assert {row["fit.begun_on"] for row in rows[1:]} == raylets  # one on each node


def events(job):
    return "".join(x.read_text() for x in job.folder.glob(".retentia/store/runs/*/events/*.jsonl"))


def check_the_token(job, processes):
    (driver,) = [x for x in processes if x.cmdline()[2:4] == ["sweep", "--address"]]
    token, address = driver.environ()["RAY_AUTH_TOKEN"], driver.cmdline()[4]
    assert len(token) == 64
    assert not [x for x in processes if not has_ended(x) and token in " ".join(x.cmdline())]
    refused = job.call("node", "--address", address, code=2, RAY_AUTH_TOKEN="another").stderr
    assert "has not been given the right one" in refused


def test_the_script_ends_with_a_message_where_it_cannot_do_its_job(job):
    job.write("bin/srun", "#!/bin/sh\nexit 1\n")
    for arguments, code, message in [
        ([], 2, "sbatch sweep.sbatch SPEC"),
        (["a.yaml", "--rerun", "fit"], 2, "afresh"),
        (["a.yaml"], 1, "Node 0 did not start"),
    ]:
        command = ["bash", "sweep.sbatch", *arguments]
        done = subprocess.run(command, cwd=job.folder, env=job.environment, capture_output=True)
        assert (done.returncode, message in done.stderr.decode()) == (code, True)


@pytest.mark.slow
def test_a_node_without_a_token_or_a_cluster_is_one_message(tmp_path):
    project = Project(tmp_path, HOME=str(tmp_path), **LOOPBACK)
    (line,) = project.call("node", code=2, RAY_AUTH_MODE="disabled").stderr.splitlines()
    assert "needs a token" in line
    (line,) = project.call("node", code=2, RAY_AUTH_TOKEN_PATH="absent").stderr.splitlines()
    assert line.endswith("cannot be opened or is empty: absent.")
    for address in (f"{HOST}:{free_ports(1)[0]}", "auto"):
        said = project.call("node", "--address", address, code=2, RAY_AUTH_TOKEN="made-up").stderr
        assert said.startswith(f"error: The cluster at {address} cannot be used")
