import json

import pytest

from tests.project import Project

STAGES = """
def count(name):
    with open(os.environ["CALLS"], "a") as calls:
        print(name, file=calls)

@stage
def shared(ctx):
    count("shared")

@stage
def broken(ctx):
    raise OSError("the network is down")

@stage
def fit(ctx, data: Path, *, x: float, y: int, seed: int = 0, shift: float = 0):
    count(f"fit {x} {y}")
    if x < 0:
        raise ValueError("x is negative")
    ctx.log({"score": x * y + seed + shift, "cost": x + y})

@stage
def bowl(ctx, *, x: float, best: float, seed: int):
    assert x != 13
    ctx.log({"loss": max(x / best, best / x) + seed / 10})

@stage
def descend(ctx, data: Path, *, x: float):
    '''A curve at the height x. One above 0.5 never ends, so only pruning can stop it.'''
    count(f"descend {x}")
    for step in range(4):
        ctx.log({"loss": x}, step=step)
    time.sleep(600 if x > 0.5 else 0)
"""
SPEC = """
    vars: {x: 1, y: 1, seed: 0, shift: 0}
    stages:
      shared: {uses: mine:shared}
      fit:
        uses: mine:fit
        needs: {data: shared}
        with: {x: "${vars.x}", y: "${vars.y}", seed: "${vars.seed}", shift: "${vars.shift}"}
    sweep:
      grid: {vars.x: [0.5, 1, 2], vars.y: [1, 2, 3, 4]}
"""
LATEST = "run_id = (select max(run_id) from runs)"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweeping")
    cores = json.dumps({"CPU": 2})
    project = Project(folder, CALLS=str(folder / "calls"), RAY_OVERRIDE_RESOURCES=cores)
    project.with_mlflow_tables().write_stages("mine", STAGES)
    project.write("spec.yaml", SPEC)
    project.first = sweep(project, "spec.yaml")
    project.results = project.sql("select * from results")
    return project


def sweep(project, *arguments, code=0):
    """The command's output, with the stages that it executed."""
    calls = project.write("calls", "")
    done = project.call("sweep", *arguments, code=code)
    done.calls = calls.read_text().splitlines()
    return done


def test_a_grid_runs_its_shared_stage_once_and_has_a_row_per_trial(project):
    assert (project.first.calls.count("shared"), len(project.first.calls)) == (1, 13)
    assert [(row["vars.x"], row["vars.y"], row["fit.score"]) for row in project.results] == [
        (x, y, x * y) for x in (0.5, 1, 2) for y in (1, 2, 3, 4)
    ]
    best = project.first.stdout.partition("──\n")[2].split()[:4]
    assert best == ["11", "2", "4", "8"]


def test_mlflow_has_a_run_per_trial_with_its_swept_values(project):
    run_id = project.results[0]["run_id"]
    runs = [run for run in project.mlflow_runs()[1] if run.data.tags["retentia.run_id"] == run_id]
    trials = [run.data for run in runs if "retentia.trial" in run.data.tags]
    assert (len(trials), len(runs)) == (12, 12 + 13)
    for trial in trials:
        assert trial.metrics["fit.score"] == float(trial.params["vars.x"]) * int(
            trial.params["vars.y"]
        )


def test_an_extended_grid_runs_only_what_is_new_and_a_failed_trial_stops_no_other(project):
    grid = ["sweep.grid.vars.x=[-1, 1, 3]", "sweep.grid.vars.y=[1, 2]"]
    assert "6 trials: 4 to run, 3 cached" in project.call("plan", "spec.yaml", *grid).stdout
    done = sweep(project, "spec.yaml", *grid, code=1)
    assert sorted(done.calls) == ["fit -1.0 1", "fit -1.0 2", "fit 3.0 1", "fit 3.0 2"]
    statuses = [row["status"] for row in project.sql(f"from results where {LATEST}")]
    assert statuses == ["failed"] * 2 + ["done"] * 4
    assert done.stderr.count("x is negative") == 1


def test_each_groups_winner_over_seeds_runs_again_on_test_data(project):
    done = sweep(
        project,
        "spec.yaml",
        "sweep.grid.vars.y=[1, 2]",
        "sweep.seeds=[0, 2]",
        "sweep.objectives={fit.score: max, fit.cost: min}",
        "sweep.test={per: [vars.y], with: {vars.shift: 100}}",
    )
    tested = project.sql(f"from results where {LATEST} and phase = 'test' order by all")
    assert sorted((row["vars.x"], row["vars.y"], row["fit.score"]) for row in tested) == [
        (2, 1, 102),
        (2, 1, 104),
        (2, 2, 104),
        (2, 2, 106),
    ]
    assert "105 ± 1.414" in done.stdout
    assert done.stdout.count("Pareto front") == 5  # all but x = 0.5 with y = 2


FAIR = """
    vars: {x: 1, best: 1, seed: 0}
    stages:
      bowl: {uses: mine:bowl, with: {x: "${vars.x}", best: "${vars.best}", seed: "${vars.seed}"}}
    sweep:
      grid: {vars.best: [0.3, 8, 100], vars.x: [1.0, 2.0]}
      widen: vars.x
      seeds: [0]
      objectives: {bowl.loss: min}
      test: {per: [vars.best], seeds: [1, 4]}
"""


def test_a_grid_widens_until_each_best_is_inside_and_is_tested_on_other_seeds(project):
    project.write("fair.yaml", FAIR)
    shown = sweep(project, "fair.yaml").stdout
    query = f"""select "vars.best" as best, list("vars.x" order by "vars.x") as x,
        list(distinct "vars.seed" order by "vars.seed") as seeds
        from results where {LATEST} and phase = '%s' group by all order by all"""
    assert [(row["x"], row["seeds"]) for row in project.sql(query % "development")] == [
        ([0.125, 0.25, 0.5, 1, 2], [0]),
        ([1, 2, 4, 8, 16], [0]),
        ([1, 2, 4, 8, 16, 32], [0]),
    ]
    tested = [(row["x"], row["seeds"]) for row in project.sql(query % "test")]
    assert tested == [([x, x], [1, 4]) for x in (0.25, 8, 32)]
    for remark, best in (("best at the edge", "100"), ("ties with the best", "0.3")):
        assert [line.split()[1] for line in shown.splitlines() if remark in line] == [best]


def test_a_widened_sweep_with_a_failed_point_is_reproduced_as_its_finished_points(project):
    project.write("fair.yaml", FAIR)
    sweep(project, "fair.yaml", "sweep.grid.vars.best=[1.0]", "sweep.grid.vars.x=[1.0, 13]", code=1)
    project.call("reproduce", "last", "again")
    assert "4 trials: 4 done" in sweep(project, "again/spec.yaml").stdout


SEARCH = """
    vars: {x: 0}
    stages:
      shared: {uses: mine:shared}
      descend: {uses: mine:descend, needs: {data: shared}, with: {x: "${vars.x}"}}
    sweep:
      objectives: {descend.loss: min}
      search:
        space: {vars.x: {uniform: [0, 1]}}
        trials: 5
        sampler: random
        seed: 2  # its first draw is below 0.5
        parallel: 1
        prune: {metric: descend.loss, direction: min, min_steps: 2}
"""


def test_a_search_prunes_goes_on_where_it_stopped_and_caches_no_stopped_stage(project):
    project.write("search.yaml", SEARCH)
    assert len(sweep(project, "search.yaml").calls) == 5
    first = project.sql(f'select "vars.x" as x, status from results where {LATEST}')
    endless = [row for row in first if row["x"] > 0.5]
    assert endless
    assert {row["status"] for row in endless} == {"pruned"}
    plan = project.call("plan", "search.yaml", "--no-sweep", f"vars.x={endless[0]['x']!r}")
    assert "1 to run, 1 cached" in plan.stdout

    calls = sweep(project, "search.yaml", "sweep.search.trials=8").calls
    second = project.sql(f'select "vars.x" as x, status from results where {LATEST}')
    assert second[:5] == first
    assert calls == [f"descend {row['x']}" for row in second[5:]]


def test_fail_fast_cancels_the_other_trials(project):
    project.write(
        "fast.yaml",
        """
        vars: {x: 0}
        stages:
          shared: {uses: mine:shared}
          slow: {uses: mine:descend, needs: {data: shared}, with: {x: 0.99}}
          fit: {uses: mine:fit, needs: {data: shared}, with: {x: "${vars.x}", y: 1}}
        sweep: {grid: {vars.x: [1, -2]}}
        """,
    )
    sweep(project, "fast.yaml", "--fail-fast", code=1)
    assert [row["status"] for row in project.sql(f"from results where {LATEST}")] == [
        "cancelled",
        "failed",
    ]


def test_a_search_stops_drawing_when_a_shared_stage_fails(project):
    project.write("search.yaml", SEARCH)
    broken = "stages.shared={uses: 'mine:broken'}"
    sweep(project, "search.yaml", broken, "sweep.search.trials=50", code=1)
    assert len(project.sql(f"from results where {LATEST}")) == 1
