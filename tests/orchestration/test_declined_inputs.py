import pytest

from retentia.orchestration.cli import catalogue, running
from retentia.orchestration.errors import UsageError
from retentia.orchestration.planning import forecast
from retentia.orchestration.request import Request
from retentia.orchestration.workspace import Workspace

STAGES = """
from typing import Annotated
from pydantic import BaseModel, model_validator

TOOLS = {"hammer": "tools.hammer:use", "saw": "tools.saw:use"}
USES = {"hammer": ["nails"], "saw": ["planks"]}

class Method(BaseModel):
    name: Annotated[str, Named(TOOLS)]
    options: dict = {}
    inputs: list[str] | None = None

    @model_validator(mode="before")
    @classmethod
    def from_name(cls, given):
        return {"name": given} if isinstance(given, str) else given

def used(method):
    return USES[method.name] if method.inputs is None else method.inputs

@stage
def source(ctx, other: Path | None = None, *, size: int = 1): ...

@stage(inputs=used)
def build(ctx, site: Path, nails: Path | None = None, planks: list[Path] | None = None, *,
          method: Method = Method(name="hammer"), seed: int = 0): ...
"""
SPEC = """
vars: {method: hammer, seed: 0}
stages:
  site: {uses: mine:source}
  tree: {uses: mine:source, with: {size: 2}}
  planks: {uses: mine:source, needs: {other: tree}}
  nails: {uses: mine:source, needs: {other: site}}
  build:
    uses: mine:build
    needs: {site: site, nails: nails, planks: [planks]}
    with: {method: "${vars.method}", seed: "${vars.seed}"}
"""
BOTH = "sweep.grid.vars.method=[hammer, saw]"


@pytest.fixture(autouse=True)
def stages(project):
    project.write_stages("mine", STAGES)
    project.write("tools/hammer.py", "def use(): return 1")
    project.write("tools/saw.py", "def use(): return 2")


def test_each_trial_keeps_only_the_stages_that_its_options_use(campaign):
    hammer, saw = campaign(SPEC, BOTH).opening
    assert list(hammer.steps) == ["site", "nails", "build"]
    assert list(saw.steps) == ["site", "tree", "planks", "build"]
    assert list(saw.steps["build"].needs) == ["site", "planks"]


def test_a_declined_input_gives_the_key_of_a_spec_without_it(plan):
    without = plan(SPEC.replace(", planks: [planks]", ""))
    assert "planks" in without.steps  # nobody names it now
    assert plan(SPEC).steps["build"].key == without.steps["build"].key


def test_a_declined_stage_stays_where_another_takes_it(plan):
    trial = plan(SPEC + "  fire: {uses: mine:source, needs: {other: tree}}")
    assert trial.left_out() == ["planks"]


@pytest.mark.parametrize("tree", ["{uses: nowhere:f}", "{from: last/tree}"])
def test_a_stage_is_checked_only_where_it_is_kept(plan, tree):
    spec = SPEC.replace("{uses: mine:source, with: {size: 2}}", tree)
    assert plan(spec).left_out() == ["tree", "planks"]
    with pytest.raises(UsageError, match=r"spec\.yaml:4: "):
        plan(spec, "vars.method=saw")


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("hammer", r"spec\.yaml:9: stage 'build' lacks the input 'nails', which it uses"),
        ("{name: saw, inputs: [nail]}", r"spec\.yaml:7: .* 'nail'.* Did you mean 'nails'"),
        ("tools.saw:use", r"spec\.yaml:7: .* inputs function failed: KeyError"),
        ("sow", r"override vars\.method: .* Did you mean 'saw'"),
    ],
)
def test_inputs_that_cannot_be_given_are_mistakes_in_the_spec(plan, method, message):
    with pytest.raises(UsageError, match=message):
        plan(SPEC.replace("nails: nails, ", ""), f"vars.method={method}")


def test_rerun_applies_to_the_trials_that_keep_the_stage(campaign):
    assert campaign(SPEC, BOTH, rerun=["tree"]).opening[1].steps["tree"].rerun
    with pytest.raises(UsageError, match="'tree' is left out"):
        campaign(SPEC, rerun=["tree"])


def test_some_trial_must_keep_the_stage_of_an_objective(campaign):
    aim = "sweep.objectives={tree.height: max}"
    assert campaign(SPEC, BOTH, aim, "sweep.test.with={stages.tree.with.size: 3}").opening
    with pytest.raises(UsageError, match=r"no trial would log 'tree\.height'"):
        campaign(SPEC, "sweep.grid.vars.seed=[1, 2]", aim)


def test_plan_says_what_is_left_out(campaign, project, capsys):
    campaign(SPEC)
    running.plan(Workspace.at(project.folder), Request.of("spec.yaml", [BOTH], sweep=True))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "tree mine:source left out no stage uses it in 1 of 2 trials" in lines
    assert "2 trials: 6 to run, 0 cached" in lines


def test_a_name_within_a_model_selects_code_however_it_is_written(plan, project):
    def step(method):
        return plan(SPEC, f"vars.method={method}").steps["build"]

    hammer, saw = step("hammer").key, step("saw").key
    assert step("{name: saw}").key == saw != step("{name: saw, options: {teeth: 9}}").key
    assert step("saw").options.shown()["method"] == {"name": "saw", "options": {}, "inputs": None}
    project.write("tools/saw.py", "def use(): return 3")
    assert (step("hammer").key == hammer, step("saw").key == saw) == (True, False)


@pytest.mark.parametrize(
    ("method", "reason"),
    [
        ("{name: saw, options: {teeth: 9, grip: 1}}", "method.options.teeth: 8 -> 9"),
        ("{name: hammer, inputs: [planks]}", 'method.name: "saw" -> "hammer"'),
    ],
)
def test_plan_names_the_field_that_changed(plan, method, reason):
    old, new = (
        plan(SPEC, f"vars.method={each}").steps["build"].options.keyed()["method"]
        for each in ("{name: saw, options: {teeth: 8, grip: 1}}", method)
    )
    assert list(forecast._option_changes("method", old, new)) == [reason]


def test_the_catalogue_spells_out_the_fields_of_a_model(campaign, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    campaign(SPEC)
    catalogue.stages("mine:build")
    shown = capsys.readouterr().out
    assert "{name: hammer | saw | module:name, options: dict, inputs: list[str] | null}" in shown
    assert '{"name": "hammer", "options": {}, "inputs": null}' in shown
