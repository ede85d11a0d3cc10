import shutil
from pathlib import Path

import pytest

from retentia.orchestration.cli.copying import new
from retentia.orchestration.errors import UsageError
from retentia.orchestration.jobs.bundle import OWN_FOLDER, Job, pack
from retentia.orchestration.request import Request
from retentia.orchestration.spec import yaml_text
from retentia.orchestration.workspace import Workspace

STAGES = """
from typing import Annotated

@stage
def read(ctx, *, file: Path, rate: float = 1, sizes: dict[str, int] = {},
         tools: dict[str, Annotated[str, Named({})]] = {}): ...
"""
BASE = """
name: base
vars:
  file: x.txt  # what to read
  rate: 2
stages:
  a:
    uses: shared:read
    with:
      file: ${vars.file}
      rate: ${vars.rate}
      sizes: {p: 1, q: 2}
  b: {uses: "shared:read", with: {file: x.txt}}
sweep:
  grid: {vars.rate: [1, 2]}
"""
CHILD = "extends: lib/base.yaml\n"


@pytest.fixture(autouse=True)
def base(project):
    project.write_stages("lib/shared", STAGES)
    project.write("lib/base.yaml", BASE)
    project.write("lib/x.txt", "the base's")
    project.write("x.txt", "the child's")


def test_a_chain_merges_and_each_path_starts_from_its_own_file(plan, project):
    project.write("middle.yaml", CHILD + "stages: {a: {with: {sizes: {q: 3}}}}")
    trial = plan("extends: middle.yaml\nvars: {rate: 5}\nstages: {b: {with: {file: x.txt}}}")
    a, b = (trial.steps[name].options.values for name in "ab")
    assert (a["rate"], a["sizes"]) == (5, {"p": 1, "q": 3})
    assert (a["file"].read_text(), b["file"].read_text()) == ("the base's", "the child's")
    assert trial.spec.name == "spec"


def test_without_drops_a_stage_and_lets_a_mapping_be_replaced(campaign):
    spec = CHILD + "without: [stages.b, sweep.grid]\nsweep: {grid: {stages.a.with.sizes.p: [7]}}"
    sweep = campaign(spec)
    ((name, step),) = (item for trial in sweep.opening for item in trial.steps.items())
    assert (name, step.options.values["sizes"]["p"]) == ("a", 7)
    assert list(yaml_text.parse(sweep.spec_text(), "")[0]) == ["vars", "stages", "sweep"]


def test_a_selected_module_is_found_beside_the_file_that_names_it(plan, project):
    project.write("tools/saw.py", "")
    project.write("tools/a.yaml", "extends: ../lib/base.yaml\nvars: {tools: {x: 'saw:Saw'}}")
    spec = "extends: tools/a.yaml\nstages: {a: {with: {tools: '${vars.tools}'}}}"
    assert "saw" in plan(spec).steps["a"].code
    project.write("saw.py", "")
    with pytest.raises(UsageError, match="only one 'saw'"):
        plan(spec)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("extends: spec.yaml", "spec.yaml:1: .* cycle"),
        ("extends: lib/bse.yaml", "spec.yaml:1: .* Did you mean 'lib/base.yaml'"),
        ("extends: [a, b]", "spec.yaml:1: 'extends' must be one file"),
        ("extend: lib/base.yaml", "Did you mean 'extends'"),
        ("without: [vars]", "needs 'extends'"),
        (CHILD + "without: vars", "spec.yaml:2: 'without' must be a list"),
        (CHILD + "without: [vars.rte]", "spec.yaml:2: .* Did you mean 'rate'"),
        (CHILD + "without: [vars.rate]", r"base.yaml:10: \$\{vars.rate\} is not defined"),
        (CHILD + "vars:\n  rte: 1", "spec.yaml:3: nothing reads 'vars.rte'. Did you mean 'rate'"),
        (CHILD + "stages: {b: {from: last/b}}", r"spec.yaml:2: .*without: \[stages.b\]"),
        (CHILD + "stages: {aa: {with: {rate: 1}}}", "spec.yaml:2: .* Did you mean 'a'"),
        (CHILD + "vars: {rate: fast}", "spec.yaml:2: option 'rate'"),
        (CHILD + "stages:\n  b:\n    with: {rte: 1}", "spec.yaml:4: .* no option 'rte'"),
    ],
)
def test_a_mistake_is_blamed_on_the_file_and_line_that_hold_it(plan, spec, message):
    with pytest.raises(UsageError, match=message):
        plan(spec)


def test_a_copy_keeps_comments_and_keys_and_needs_none_of_the_specs_that_it_extended(plan, project):
    before = plan(CHILD + "stages: {b: {with: {file: x.txt}}}")
    new("spec.yaml", Path("copy"))
    shutil.rmtree(project.folder / "lib")
    text = (project.folder / "copy" / "spec.yaml").read_text()
    assert "# what to read" in text
    after = plan(text, name="copy/spec.yaml")
    assert [x.key for x in after.steps.values()] == [x.key for x in before.steps.values()]


def test_a_copy_has_the_file_that_a_path_with_a_reference_names(plan, project):
    project.write("data/small.txt", "small")
    plan(CHILD + "vars: {size: small, file: 'data/${vars.size}.txt'}")
    new("spec.yaml", Path("copy"))
    shutil.rmtree(project.folder / "data")
    copy = plan((project.folder / "copy" / "spec.yaml").read_text(), name="copy/spec.yaml")
    assert copy.steps["a"].options.values["file"].read_text() == "small"


def test_a_copy_has_only_what_a_stage_takes_as_a_path(project, campaign, capsys):
    for name in ("diary", "keys.py", "parts.py", "sets/a.txt", "sets/b.txt", "sets/private.txt"):
        project.write(name, "")
    project.write_stages("own", "import parts\n@stage\ndef f(ctx, *, file: Path, topic: str): ...")
    spec = """
    vars: {folder: sets, set: a, topic: diary, later: "???"}
    stages:
      a: {uses: "own:f", with: {file: "${vars.folder}/${vars.set}.txt", topic: "${vars.topic}"}}
      b: {uses: "own:f", with: {file: "${vars.later}", topic: sets}}
    sweep: {grid: {vars.set: [a, b]}}
    """
    project.write("spec.yaml", spec)
    new("spec.yaml", Path("copy"))
    copied = {str(Path(x).relative_to("copy")) for x in capsys.readouterr().out.split()}
    assert copied == {"spec.yaml", "own.py", "parts.py", "sets/a.txt", "sets/b.txt"}


def test_new_leaves_the_credentials_in_a_folder_behind_and_says_so(project, monkeypatch, capsys):
    monkeypatch.chdir(project.folder)
    for name in ("a.md", ".style", ".env", "deep/id_rsa"):
        project.write(f"notes/{name}", "x")
    project.write("spec.yaml", CHILD + "vars: {file: notes}")
    new("spec.yaml", Path("copy"))
    assert {x.name for x in Path("copy/notes").rglob("*")} == {"a.md", ".style"}
    assert capsys.readouterr().err.count("was not copied") == 2


def test_a_search_over_an_inherited_grid_is_told_how_to_drop_it(campaign):
    with pytest.raises(UsageError, match=r"without: \[sweep.grid\]"):
        campaign(CHILD + "sweep: {search: {trials: 2}}")


def test_a_job_plans_the_same_keys_without_the_files_of_the_chain(plan, project, tmp_path_factory):
    keys = [step.key for step in plan(CHILD).steps.values()]
    workspace, scratch = Workspace.at(project.folder), tmp_path_factory.mktemp("job")
    request = Request.of("spec.yaml", [], sweep=False)
    pack(scratch, "run", "store", request, request.plan(workspace)[0])
    shutil.rmtree(project.folder / "lib")
    bundle = scratch / "bundle"
    job = Job.read(bundle)
    carried = {name: (bundle / copy, source) for name, (copy, source) in job.files.items()}
    assert (bundle / OWN_FOLDER).is_dir()
    assert (bundle / "shared.py").is_file()
    project.write("lib/shared.py", (bundle / "shared.py").read_text())  # where it was imported from
    _, campaign = job.request.plan(workspace, carried, job.pins, bundle / OWN_FOLDER)
    assert [step.key for step in campaign.opening[0].steps.values()] == keys
