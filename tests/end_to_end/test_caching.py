"""One user's afternoon: what runs again after each kind of change."""

import pytest

from tests.project import Project, imported

STAGES = """
@stage
def read(ctx, *, file: Path):
    (ctx.output / "x.txt").write_text(file.read_text())
    ctx.log({"length": len(file.read_text())})
    ctx.log_samples([{"item": "it's"}])
    ctx.note("a note from read")
    print("printed by read")

@stage
def finish(ctx, data: Path):
    ctx.log({"share": float((data / "x.txt").read_text()) / 100}, percent=True)
"""
SCALE = """
import helper

@stage
def scale(ctx, data: Path, *, power: float = 2.0):
    value = helper.FACTOR * float((data / "x.txt").read_text()) ** power
    for step in range(3):
        ctx.log({"value": value * step / 2}, step=step)
    (ctx.output / "x.txt").write_text(str(value))
"""
SPEC = """
    name: afternoon
    vars: {power: 2}
    stages:
      read: {uses: mine:read, with: {file: x.txt}}
      scale: {uses: scaling:scale, needs: {data: read}, with: {power: "${vars.power}"}}
      finish: {uses: mine:finish, needs: {data: scale}}
"""
ALL_CACHED = {"read": "cached", "scale": "cached", "finish": "cached"}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("caching") / "my résumé's 100% folder")
    project.write_stages("mine", STAGES)
    project.write_stages("scaling", SCALE)
    project.write("helper.py", "FACTOR = 1")
    project.write("x.txt", "3")
    project.write("spec.yaml", SPEC)
    project.output = project.call("run", "spec.yaml")
    (project.run,) = project.sql("from runs")
    return project


@pytest.fixture
def project(first):
    first.write("helper.py", "FACTOR = 1")
    return first


def test_a_run_ends_with_its_results_and_a_query_that_works(project):
    assert "share 9.0%" in project.output.stdout
    assert "scale: done" in project.output.stderr
    query = project.output.stdout.partition(" sql '")[2].rpartition("'")[0]
    assert project.sql(query)[0]["finish.share"] == 0.09


def test_the_views_hold_the_run(project):
    where = f"where run_id = '{project.run['run_id']}'"
    assert project.run["status"] == "done"
    assert "power: 2" in project.run["spec"].partition("stages")[2]
    curve = project.sql(f"select step, value from metrics {where} and stage = 'scale' order by 1")
    assert curve == [{"step": step, "value": 4.5 * step} for step in range(3)]
    assert project.sql(f"select data from samples {where}") == [{"data": {"item": "it's"}}]
    assert project.sql(f"select value from params {where} and name = 'power'") == [{"value": "2.0"}]


def test_mlflow_has_the_run_with_a_child_per_stage(project):
    client, runs = project.mlflow_runs()
    runs = [run for run in runs if run.data.tags["retentia.run_id"] == project.run["run_id"]]
    (parent,) = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    children = {run.info.run_name: run for run in runs if run is not parent}
    assert parent.data.metrics == {"read.length": 1, "scale.value": 9, "finish.share": 0.09}
    assert [file.path for file in client.list_artifacts(parent.info.run_id)] == ["spec.yaml"]
    assert children["scale"].data.params == {"power": "2.0"}
    history = client.get_metric_history(children["scale"].info.run_id, "value")
    assert sorted(point.value for point in history) == [0, 4.5, 9]
    rows = project.sql(f"from stages where run_id = '{project.run['run_id']}'")
    assert {row["stage"]: row["mlflow_run_id"] for row in rows} == {
        name: run.info.run_id for name, run in children.items()
    }


def test_after_editing_a_comment_all_is_cached_and_ray_is_not_even_imported(project):
    project.write("helper.py", '"""Why."""\nFACTOR = 1  # one')
    again = project.call("run", "spec.yaml", PYTHONPROFILEIMPORTTIME="1")
    assert imported(again.stderr) & {"duckdb", "ray", "torch"} == {"duckdb"}
    assert project.statuses() == ALL_CACHED
    assert "a note from read" in again.stdout
    assert "read | printed by read" in project.call("logs").stdout
    latest = "where run_id = (select max(run_id) from runs)"
    assert len(project.sql(f"from metrics {latest}")) == 5
    (row,) = project.sql(f"from stages {latest} and stage = 'scale'")
    runs = {run.info.run_id: run for run in project.mlflow_runs()[1]}
    (trial,) = [run for run in runs.values() if run.data.tags["retentia.run_id"] == row["run_id"]]
    origin = runs[trial.data.tags["retentia.cached.scale"]]
    assert origin.info.run_id == row["mlflow_run_id"]
    assert origin.data.tags["retentia.run_id"] == project.run["run_id"]


def test_editing_a_helper_reruns_its_stage_and_what_follows(project):
    project.write("helper.py", "FACTOR = 2")
    shown = project.call("plan", "spec.yaml", "vars.power=3").stdout
    assert "power: 2.0 -> 3.0; code changed in helper" in shown
    assert "follows scale" in shown
    assert "share 18.0%" in project.call("run", "spec.yaml").stdout
    assert project.statuses() == {"read": "cached", "scale": "done", "finish": "done"}


def test_reuse_accepts_outputs_of_older_code_and_records_it(project):
    project.write("helper.py", "FACTOR = 5")
    run = project.run["run_id"]
    assert "share 9.0%" in project.call("run", "spec.yaml", "--reuse", run).stdout
    assert project.statuses() == ALL_CACHED
    assert project.sql("select stage, reused_from from stages where reused_from is not null") == [
        {"stage": "scale", "reused_from": run}
    ]
    assert "2 to run" in project.call("plan", "spec.yaml").stdout
    assert "2 to run" in project.call("plan", "spec.yaml", "vars.power=1", "--reuse", run).stdout


def test_from_takes_a_stored_output_whatever_the_code_is_now(project):
    project.write("helper.py", "this is not Python")
    stored = f"{{from: {project.run['run_id']}/scale}}"
    project.write(
        "b.yaml", f"stages: {{s: {stored}, f: {{uses: mine:finish, needs: {{data: s}}}}}}"
    )
    assert "share 9.0%" in project.call("run", "b.yaml").stdout
    assert project.statuses() == {"s": "cached", "f": "cached"}


def test_rerun_computes_again_and_an_equal_output_leaves_the_rest_cached(project):
    project.call("run", "spec.yaml", "--rerun", "scale")
    assert project.statuses() == ALL_CACHED | {"scale": "done"}
    assert (
        "Did you mean 'scale'" in project.call("run", "spec.yaml", "--rerun", "scal", code=2).stderr
    )


@pytest.mark.parametrize(
    "command", [["--help"], ["status"], ["status", "last"], ["sql", "from runs"]]
)
def test_light_commands_import_nothing_heavy(project, command):
    found = imported(project.call(*command, PYTHONPROFILEIMPORTTIME="1").stderr)
    assert "typer" in found
    assert not found & {"torch", "ray", "mlflow"}
