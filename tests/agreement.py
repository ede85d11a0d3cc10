"""Compares a workspace's DuckDB and MLflow with its store."""

from retentia.orchestration.records import database
from retentia.orchestration.records.tracking import safe_name
from retentia.orchestration.workspace import Workspace


def published(workspace):
    """The manifests of every stage output, by key."""
    outputs = workspace.outputs
    found = {key: [m for _, m in outputs.generations(key)] for key in outputs.storage.list("keys")}
    return {key: each for key, each in found.items() if each and each[0].provenance}


def stored_points(workspace, attempt):
    batches = workspace.outputs.records(attempt)
    return sorted((name, step, value) for batch in batches for name, step, value, _ in batch.points)


def assert_records_agree(project):
    workspace = Workspace.at(project.folder)
    states = [workspace.runs.state(info) for info in workspace.runs.newest_first()]
    client, tracked = project.mlflow_runs()
    children = {}
    for run in tracked:
        if attempt := run.data.tags.get("retentia.attempt"):
            assert children.setdefault(attempt, run) is run
    assert "RUNNING" not in {run.info.status for run in tracked}
    assert len(tracked) - len(children) == sum(len(state.trials) for state in states)

    with database.reading(workspace.database) as connection:
        runs = connection.execute("SELECT run_id, status FROM runs").fetchall()
        stages = connection.execute("SELECT run_id, trial, stage, status FROM stages").fetchall()
        points = connection.execute(
            "SELECT run_id, trial, stage, list((name, step, value)) FROM metrics GROUP BY ALL"
        ).fetchall()
    assert sorted(runs) == sorted((state.info.run_id, state.status) for state in states)
    expected = {
        (state.info.run_id, stage.now.trial, stage.now.stage): stage
        for state in states
        for stage in state.stages()
    }
    assert sorted(stages) == sorted((*at, stage.now.status) for at, stage in expected.items())
    curves = {tuple(at): sorted(curve) for *at, curve in points}
    for at, stage in expected.items():
        if stage.succeeded:
            assert curves.get(at, []) == stored_points(workspace, stage.now.attempt)

    done = sorted(stage.now.attempt for stage in expected.values() if stage.now.status == "done")
    assert done == sorted(m.attempt for each in published(workspace).values() for m in each)
    for attempt in done:
        child = children[attempt]
        history = [
            (name, point.step, point.value)
            for name in child.data.metrics
            for point in client.get_metric_history(child.info.run_id, name)
        ]
        assert child.info.status == "FINISHED"
        assert sorted(history) == sorted(
            (safe_name(name), step or 0, value)
            for name, step, value in stored_points(workspace, attempt)
        )
