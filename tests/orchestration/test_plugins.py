"""Stages from a package that is installed in a folder on the import path."""

import json

import pytest

from retentia.orchestration.cli import catalogue
from retentia.orchestration.errors import UsageError
from retentia.orchestration.jobs.bundle import Job, pack
from retentia.orchestration.request import Request
from retentia.orchestration.stages.lookup import installed_plugins
from retentia.orchestration.workspace import Workspace

ENTRIES = {
    "acme": "acme.score = acme.stages:score\ndata.edits = acme.stages:score\n"
    "acme.gone = acme.gone:score\nacme.odd = not a target\nboth = acme.stages:score",
    "rival": "both = rival:score",
    "garbled": "no equals sign",
}
STAGES = '''
from acme import helper

@stage
def score(ctx, *, power: int = 2):
    """Scores as Acme does."""
'''


@pytest.fixture(autouse=True)
def installed(project, campaign, monkeypatch):
    for name, entries in ENTRIES.items():
        info = f"site-packages/{name}-1.dist-info"
        project.write(f"{info}/METADATA", f"Name: {name}\nVersion: 1\n")
        project.write(f"{info}/entry_points.txt", f"[retentia.stages]\n{entries}\n")
    project.write("site-packages/acme/__init__.py", "")
    project.write("site-packages/acme/helper.py", "FACTOR = 1")
    project.write_stages("site-packages/acme/stages", STAGES)
    monkeypatch.syspath_prepend(project.folder / "site-packages")
    installed_plugins.cache_clear()
    yield
    installed_plugins.cache_clear()


def test_its_code_enters_the_key_and_the_snapshot(plan, project):
    spec = "stages: {a: {uses: acme.score}}"
    key = plan(spec).steps["a"].key
    project.write("site-packages/acme/helper.py", "FACTOR = 22")
    assert plan(spec).steps["a"].key != key
    planner, _ = Request.of("spec.yaml", [], sweep=False).plan(Workspace.at(project.folder))
    assert planner.code.snapshot(project.folder)["acme/helper.py"] == b"FACTOR = 22"


def test_a_job_takes_its_name_and_code_along(project, tmp_path_factory):
    project.write("spec.yaml", "stages: {a: {uses: acme.score}}")
    request, scratch = Request.of("spec.yaml", [], sweep=False), tmp_path_factory.mktemp("job")
    pack(scratch, "run", "store", request, request.plan(Workspace.at(project.folder))[0])
    assert Job.read(scratch / "bundle").plugins["acme.score"][0].target == "acme.stages:score"
    assert (scratch / "bundle" / "acme" / "helper.py").is_file()


def test_it_is_listed_and_in_the_schema_while_bad_entries_are_only_reported(capsys):
    catalogue.stages(None)
    listed, errors = capsys.readouterr()
    assert "Scores as Acme does." in listed
    assert errors.count("error: ") == 5
    assert "'data.edits' of the package 'acme' cannot be used: a built-in" in errors
    catalogue.schema()
    assert '"const": "acme.score"' in json.dumps(json.loads(capsys.readouterr().out))


@pytest.mark.parametrize(
    ("uses", "message"),
    [
        ("acme.gone", "spec.yaml:1: .* package 'acme' .* no module 'acme.gone'"),
        ("acme.odd", "must be NAME = module:function"),
        ("both", "adds that name too"),
        ("acme.scor", "Did you mean 'acme.score'"),
        ("data.edits", "lacks the option 'path'"),  # the built-in stage's
    ],
)
def test_a_spec_that_uses_a_bad_entry_is_told_why(plan, uses, message):
    with pytest.raises(UsageError, match=message):
        plan(f"stages: {{a: {{uses: {uses}}}}}")
