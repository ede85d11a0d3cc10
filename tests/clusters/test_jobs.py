"""One cluster serves all of these. Its nodes share only the `signals` folder, with the test."""

import contextlib
import shutil
from types import SimpleNamespace

import psutil
import pytest

from tests.clusters.servers import BUCKET
from tests.ports import HOST, free_ports
from tests.project import Project, wait_for

pytestmark = pytest.mark.slow

STORE = f"{BUCKET}/store"
GRID = [1, 2, 3, 4]
PACING = """
import os, time
from pathlib import Path
from retentia.orchestration.watching.hooks import paused  # the pace decides no result

with paused():
    NODE = os.environ.get("NODE")  # None off the cluster
SIGNALS = Path({signals!r})

@paused()
def wait(signal):
    (SIGNALS / f"{{NODE}} waits for {{signal}}").touch()
    while not (SIGNALS / signal).exists():
        time.sleep(0.05)

@paused()
def before_the_kill():
    '''The node that made the shared stage gets one fit done; then both nodes hang.'''
    if NODE and (SIGNALS / "doomed").read_text() == NODE and not (SIGNALS / "fitted").exists():
        (SIGNALS / "fitted").touch()
    elif NODE:
        wait("kill")
"""
STAGES = """
import pacing, units
import retentia.orchestration.execution.worker as worker

if pacing.NODE == "head":
    pacing.wait("planning")

@stage
def prepare(ctx, *, small: Path, table: Path, corpus: Path):
    if pacing.NODE:
        (pacing.SIGNALS / "doomed").write_text(pacing.NODE)
    files = [small / "skipped-by.git", table, *corpus.rglob("*.txt")]
    total = sum(int(file.read_text()) for file in files) * units.factor()
    (ctx.output / "total").write_text(str(total))
    ctx.log({"total": total})

@stage
def fit(ctx, data: Path, *, x: int, shift: int):
    print("fitting", x)
    pacing.before_the_kill()
    (ctx.output / "base").symlink_to(data)
    (ctx.output / "x").write_text(str(x + shift))
    for step in range(3):
        ctx.log({"loss": x / (step + 1)}, step=step)

@stage
def score(ctx, fitted: Path):
    pacing.before_the_kill()
    value = int((fitted / "base" / "total").read_text()) * int((fitted / "x").read_text())
    ctx.log({"value": value, "linked": float((fitted / "base").is_symlink())})
    ctx.log_samples([{"value": value}])
    print(pacing.NODE, worker.__file__, __file__, units.__file__, fitted.resolve())
"""
SPEC = f"""
    name: spread
    vars: {{x: 1}}
    stages:
      prepare:
        uses: mine:prepare
        with: {{small: small, table: "s3://{BUCKET}/in/table.txt", corpus: "s3://{BUCKET}/in/corpus"}}
      fit:
        uses: mine:fit
        needs: {{data: prepare}}
        with: {{x: "${{vars.x}}", shift: "${{oc.decode:${{oc.env:SHIFT}}}}"}}
      score: {{uses: mine:score, needs: {{fitted: fit}}}}
    sweep:
      grid: {{vars.x: {GRID}}}
"""
TOTAL = (1 + 20 + 300 + 4000) * 2


@pytest.fixture(scope="module")
def signals(tmp_path_factory):
    return tmp_path_factory.mktemp("signals")


@pytest.fixture(scope="module")
def new_project(tmp_path_factory, cluster, signals):
    def make():
        folder = tmp_path_factory.mktemp("user")
        library = Project(folder / "library")
        library.write("units/factor.txt", "2")
        library.write(
            "units/__init__.py",
            """
            from pathlib import Path
            def factor(): return int(Path(__file__).with_name("factor.txt").read_text())
            """,
        )
        own = {"RETENTIA_CACHE": folder / "cache", "PYTHONPATH": library.folder, "SHIFT": 10}
        own |= {"HOME": folder, "AWS_MAX_ATTEMPTS": 1}
        project = Project(folder, **cluster.environment, **{k: str(v) for k, v in own.items()})
        project.write("code/pacing.py", PACING.format(signals=str(signals)))
        project.write_stages("code/mine", STAGES)
        project.write("code/spec.yaml", SPEC)
        project.write("code/small/skipped-by.git", "1")
        project.write("code/small/.gitignore", "*.git")
        return project

    return make


@pytest.fixture(scope="module")
def swept(s3, cluster, signals, new_project):
    """The submitted sweep, with what the commands said along the way."""
    for name, text in {"table": b"20", "corpus/a": b"300", "corpus/deep/b [1]": b"4000"}.items():
        s3.files.pipe_file(f"{BUCKET}/in/{name}.txt", text)
    user, seen = new_project(), SimpleNamespace()
    seen.user, seen.run_id = user, submit(user, cluster, "code/spec.yaml", STORE)
    shutil.rmtree(user.folder / "code")
    shutil.rmtree(user.folder / "library")
    seen.status_before = user.call("status", "last").stdout
    following = user.start("logs", "--follow")
    (signals / "planning").touch()

    wait_for(lambda: following.poll() is not None or len(list(signals.glob("* for kill"))) == 2)
    assert following.poll() is None, following.communicate()
    seen.status_during = user.call("status").stdout
    seen.gc_during = user.call("gc", code=2).stderr
    seen.doomed = (signals / "doomed").read_text()
    cluster.nodes[seen.doomed].kill()
    shutil.rmtree(cluster.nodes[seen.doomed].folder)
    (signals / "kill").touch()
    seen.logs, errors = following.communicate(timeout=300)
    assert following.returncode == 0, errors

    seen.fresh = new_project()
    seen.fresh.call("sync", "--store", f"s3://{STORE}")
    return seen


def submit(project, cluster, spec, store, *flags):
    flags = [*flags, "--address", cluster.dashboard, "--store", f"s3://{store}"]
    # Ray's client would obey this variable over the flag.
    elsewhere = f"http://{HOST}:{free_ports(1)[0]}"
    return project.call("submit", spec, *flags, RAY_ADDRESS=elsewhere).stdout.strip()


def one_stage(project, body, prelude=""):
    project.write_stages("code/one", f"import pacing\n{prelude}\n@stage\ndef only(ctx): {body}\n")
    return project.write("code/one.yaml", "stages: {only: {uses: one:only}}")


def test_a_submitted_sweep_that_loses_a_node_has_the_results_of_a_local_one(swept, new_project):
    local = new_project()
    local.call("sweep", "code/spec.yaml")
    query = """
        select 'result' as kind, to_json(r) as row from (select * exclude run_id from results) r
        union all select 'stage', to_json((trial, stage, key)) from stages
        union all select 'metric', to_json((trial, stage, name, step, value)) from metrics
        union all select 'sample', to_json((trial, stage, data)) from samples
        order by all
    """
    assert swept.fresh.sql(query) == local.sql(query)
    assert swept.fresh.sql('select run_id, status, "score.value" as value from results') == [
        {"run_id": swept.run_id, "status": "done", "value": TOTAL * (x + 10)} for x in GRID
    ]


def test_only_the_stage_in_flight_on_the_killed_node_ran_again(swept):
    rows = swept.fresh.sql("select attempts from stages where status = 'done' order by all")
    assert [row["attempts"] for row in rows] == [1] * 2 * len(GRID) + [2]
    assert swept.logs.count("Its worker or machine died") == 1


def test_a_node_takes_code_from_the_job_and_linked_outputs_from_the_store(swept, cluster):
    (survivor,) = {"one", "two"} - {swept.doomed}
    lines = [line.split()[2:] for line in swept.logs.splitlines() if "/score | " in line]
    lines = [line for line in lines if line[0] != "attempt"]
    assert len(lines) == len(GRID)
    for node, *paths in lines:
        assert node == survivor
        assert all(path.startswith(f"{cluster.nodes[node].folder}/") for path in paths), paths
    assert swept.fresh.sql('select distinct "score.linked" as it from results') == [{"it": 1}]


def test_status_and_logs_follow_a_job_from_before_it_starts(swept):
    assert swept.status_before.startswith("spread: starting on http://")
    assert f"{swept.run_id} spread running" in " ".join(swept.status_during.split())
    assert all(f"{trial}/fit | fitting {x}\n" in swept.logs for trial, x in enumerate(GRID))
    after = swept.user.call("status", swept.run_id[-7:])
    assert after.stdout.startswith("spread: done")
    assert "sync" in after.stderr


def test_sync_brings_the_run_into_the_mlflow_of_a_fresh_workspace(swept):
    _, runs = swept.fresh.mlflow_runs()
    values = [run.data.metrics["score.value"] for run in runs if "score.value" in run.data.metrics]
    assert sorted(values) == [TOTAL * (x + 10) for x in GRID]
    assert "RUNNING" not in {run.info.status for run in runs}


def test_run_joins_the_cluster_and_gc_then_keeps_only_what_that_run_needs(
    swept, s3, cluster, new_project
):
    assert f"Run {swept.run_id} is using the store" in swept.gc_during
    user = new_project()
    flags = ["--address", cluster.address, "--store", f"s3://{STORE}"]
    user.call("run", "code/spec.yaml", "vars.x=7", *flags)
    assert user.statuses() == {"prepare": "cached", "fit": "done", "score": "done"}
    node, package, *_ = user.call("logs", "last", "score").stdout.split()
    assert package.startswith(f"{cluster.nodes[node].folder}/")

    def stored(name):
        found = [path for path in s3.files.find(STORE) if path.endswith(f"/output/{name}")]
        return sorted(int(s3.files.cat_file(path)) for path in found)

    assert stored("x") == [11, 12, 13, 14, 17]
    user.call("gc", "--keep-last", 1)
    assert (stored("x"), stored("total")) == ([17], [TOTAL])
    assert "8 to run, 1 cached" in user.call("plan", "code/spec.yaml").stdout


def test_what_a_stage_read_on_a_node_is_checked_on_a_node(cluster, signals, new_project):
    user = new_project()  # who has SHIFT set, as the nodes have not
    value = f"int(os.getenv('SHIFT', 0)) + int(Path({str(signals / 'fare')!r}).read_text())"
    user.write_stages("asks", f"@stage\ndef f(ctx): ctx.log({{'v': {value}}})")
    user.write("asks.yaml", "stages: {a: {uses: asks:f}}")
    for fare, status in (("1", "done"), ("1", "cached"), ("2", "done")):
        (signals / "fare").write_text(fare)
        user.call(
            "run", "asks.yaml", "--address", cluster.address, "--store", f"s3://{BUCKET}/asks"
        )
        assert user.statuses() == {"a": status}
    assert [row["value"] for row in user.sql("from metrics order by run_id")] == [1, 1, 2]


def test_a_job_that_fails_while_planning_shows_why_even_without_its_cluster(cluster, new_project):
    user = new_project()
    spec = one_stage(user, "pass", prelude="if pacing.NODE: import only_on_the_laptop")
    run_id = submit(user, cluster, spec, f"{BUCKET}/failing")
    printed = user.call("logs", "--follow").stdout
    assert printed.startswith("error: ") and "only_on_the_laptop" in printed
    assert "Traceback" not in printed
    status = user.call("status", run_id, RAY_AUTH_TOKEN="no longer valid")
    assert status.stdout.startswith("one: failed") and status.stderr == printed


def test_a_tag_moves_to_the_job_that_repeats_a_failed_one(cluster, new_project):
    user = new_project()
    for body in ("raise ValueError", "pass"):
        run_id = submit(user, cluster, one_stage(user, body), f"{BUCKET}/tags", "--tag", "paper")
        user.call("logs", "--follow")
    user.call("sync")
    assert user.sql("select run_id from tags") == [{"run_id": run_id}]


def test_cancel_stops_a_job_before_and_after_its_run_has_begun(cluster, signals, new_project):
    user, store = new_project(), f"{BUCKET}/cancelled"
    running = submit(user, cluster, one_stage(user, "pacing.wait('the stage')"), store)
    spec = one_stage(user, "pass", prelude="if pacing.NODE: pacing.wait('the plan')")
    planning = submit(user, cluster, spec, store)

    def drivers():
        commands = []
        for each in processes():
            with contextlib.suppress(psutil.Error):  # it may end meanwhile
                commands.append(" ".join(each.cmdline()))
        return sum("retentia.orchestration.cli.job" in command for command in commands)

    processes = cluster.nodes["head"].processes
    wait_for(lambda: len(list(signals.glob("* waits for the *"))) == 2)
    assert drivers() >= 2
    for run_id in (planning, running):
        assert user.call("cancel", run_id).stdout == f"Run {run_id}: cancelled.\n"
    wait_for(lambda: drivers() == 0)
    rows = [line.split() for line in user.call("status").stdout.splitlines()[2:]]
    assert [(row[0], row[2]) for row in rows] == [(planning, "cancelled"), (running, "cancelled")]


@pytest.mark.parametrize(("command", "scheme"), [("submit", "http://"), ("run", "")])
def test_a_wrong_token_or_address_is_one_message(cluster, new_project, command, scheme):
    user = new_project()
    arguments = [command, one_stage(user, "pass"), "--store", f"s3://{BUCKET}/refused", "--address"]
    right, closed = cluster.dashboard if scheme else cluster.address, free_ports(1)[0]
    refused = user.call(*arguments, right, code=2, RAY_AUTH_TOKEN="not the cluster's")
    absent = user.call(*arguments, f"{scheme}{HOST}:{closed}", code=2)
    for done, words in ((refused, "wants a token"), (absent, "Check the address")):
        (line,) = [line for line in done.stderr.splitlines() if not line.startswith("Joining")]
        assert line.startswith("error: The cluster at") and words in line


def test_no_token_or_key_reaches_the_store(swept, s3, cluster):
    blobs = [s3.files.cat_file(path) for path in s3.files.find(STORE)]
    for name in ("RAY_AUTH_TOKEN", "AWS_SECRET_ACCESS_KEY"):
        assert blobs and not any(cluster.environment[name].encode() in blob for blob in blobs)


def test_no_secret_of_a_submitted_spec_reaches_the_store_or_the_workspace(s3, cluster, new_project):
    user, store = new_project(), f"{BUCKET}/secrets"
    user.write_stages("code/tell", "@stage\ndef tell(ctx, *, given: list[str]): print(*given)")
    stage = "{uses: 'tell:tell', with: {given: ['${vars.password}', '${vars.x}']}}"
    user.write("code/tell.yaml", f"vars: {{password: '', x: ''}}\nstages: {{tell: {stage}}}")
    secrets = ["larchwood", "Only-4-the-submitter"]
    given = [f"vars.password={secrets[0]}", f"vars.x={secrets[1]}"]
    flags = ["--address", cluster.dashboard, "--store", f"s3://{store}"]
    user.call("submit", "code/tell.yaml", *given, *flags, OWN_TOKEN=secrets[1])
    assert "<password> <OWN_TOKEN>" in user.call("logs", "--follow").stdout
    user.call("sync")
    blobs = [s3.files.cat_file(path) for path in s3.files.find(store)]
    blobs += [file.read_bytes() for file in user.folder.rglob("*") if file.is_file()]
    assert not [secret for secret in secrets if any(secret.encode() in blob for blob in blobs)]
