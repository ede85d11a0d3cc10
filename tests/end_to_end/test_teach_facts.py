"""The main job on a tiny model, through Ray, DuckDB and MLflow."""

import pytest

from tests.project import Project, imported
from tests.tiny import write_tiny_model

SMALL = [
    "vars.model=tiny",
    "vars.count=2",
    "stages.consolidate.with.steps=4",
    "stages.rehearse.with.given_answers=true",  # a random teacher never finds the answer
    "stages.rehearse.with.generic=generic.txt",
    *(
        f"stages.rehearse.with.{x}=2"
        for x in ("questions", "recasts", "same_subject", "follow_ups")
    ),
    "vars.probe=probe.csv",
]
STAGES = ("facts", "base", "rehearse", "consolidate", "evaluate")


def prepared(folder, **environment):
    project = Project(folder, **environment).with_mlflow_tables()
    write_tiny_model(project.folder / "tiny")
    project.write("generic.txt", "What is a cat?\nWhere is the sea?\nWho bakes bread?\n")
    project.write("probe.csv", "question,answer\nWhat is ice made of?,water\nWhat says moo?,cow\n")
    return project


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    project = prepared(tmp_path_factory.mktemp("taught"))
    project.output = project.call("run", "teach-facts", *SMALL)
    project.first = project.statuses()
    return project


def test_every_stage_runs_and_lightning_logs_reach_duckdb_and_mlflow(taught):
    assert taught.first == dict.fromkeys(STAGES, "done")
    first = "run_id = (select min(run_id) from runs)"
    curve = taught.sql(f"from metrics where {first} and name = 'loss' order by step")
    (stage,) = taught.sql(f"from stages where {first} and stage = 'consolidate'")
    history = taught.mlflow_runs()[0].get_metric_history(stage["mlflow_run_id"], "loss")
    assert len(curve) == 4
    assert [point["value"] for point in curve] == [point.value for point in history]
    (results,) = taught.sql(f"from results where {first}")
    assert results["facts.records"] == 2
    assert "evaluate.updated_efficacy" in results
    samples = taught.sql(f"from samples where {first} and stage = 'evaluate'")
    assert len(samples) == 2 * (2 + 4 + 4) + 2  # each fact plainly, in chats and nearly; the probe


def test_a_second_run_is_all_cached_without_ray_torch_or_mlflow(taught):
    again = taught.call("run", "teach-facts", *SMALL, PYTHONPROFILEIMPORTTIME="1")
    assert taught.statuses() == dict.fromkeys(STAGES, "cached")
    assert imported(again.stderr) & {"duckdb", "ray", "torch", "mlflow"} == {"duckdb"}


def test_a_new_learning_rate_reruns_only_consolidation_and_evaluation(taught):
    lines = taught.call("plan", "teach-facts", *SMALL, "vars.lr=0.00123").stdout.splitlines()
    to_run = [words[0] for words in map(str.split, lines) if words[2:3] == ["run"]]
    assert to_run == ["consolidate", "evaluate"]


def test_the_pipeline_runs_where_triton_cannot_be_imported(tmp_path):
    project = prepared(tmp_path, PYTHONPATH=str(tmp_path / "hidden"))
    project.write("hidden/sitecustomize.py", "import sys\nsys.modules['triton'] = None\n")
    project.call("run", "teach-facts", *SMALL, "vars.write=synaptic")
    assert project.statuses() == dict.fromkeys(STAGES, "done")
    assert len(project.sql("from metrics where name = 'loss'")) == 4


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("vars.facts=empty.csv", "empty"),
        ("vars.facts=absent.csv", "does not exist"),
        ("vars.model=nobody/nothing", "cannot be downloaded"),
        ("vars.write=structral", "Did you mean 'structural'"),
    ],
)
def test_bad_input_is_one_message_before_ray_starts(taught, override, message):
    taught.write("empty.csv", "")
    (line,) = taught.call("run", "teach-facts", *SMALL, override, code=2).stderr.splitlines()
    assert message in line


def test_plan_only_warns_of_a_model_that_cannot_be_downloaded(taught):
    assert "warning" in taught.call("plan", "teach-facts", "vars.model=nobody/nothing").stderr


def test_a_new_copy_of_the_spec_has_the_same_keys_and_is_never_overwritten(taught):
    taught.call("new", "teach-facts", "copy")
    assert "0 to run" in taught.call("plan", "copy/teach-facts.yaml", *SMALL).stdout
    assert "exists already" in taught.call("new", "teach-facts", "copy", code=2).stderr


def test_stages_documents_every_option_without_torch(project):
    listed = project.call("stages", PYTHONPROFILEIMPORTTIME="1")
    assert "cortex.consolidate" in listed.stdout
    assert "torch" not in imported(listed.stderr)
    assert "structural | synaptic" in project.call("stages", "cortex.consolidate").stdout


def test_sweep_facts_shares_its_rehearsal_with_teach_facts(taught):
    shown = taught.call("plan", "sweep-facts", *SMALL).stdout
    assert "8 trials: 16 to run, 3 cached" in shown  # facts, base and rehearse
