"""`tag`, `rm`, `compare` and `reproduce` on real runs. Only a few of them start Ray."""

import json
import os
import shutil
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from retentia.orchestration import query
from retentia.orchestration.cli.main import app
from retentia.orchestration.errors import UsageError
from retentia.orchestration.jobs.client import Submission
from retentia.orchestration.planning import files
from retentia.orchestration.planning.hub import HubPins
from retentia.orchestration.redaction import secrets_in_file
from retentia.orchestration.request import Request
from retentia.orchestration.stages.signature import read_signature
from retentia.orchestration.workspace import Workspace
from tests.histories import record, stage
from tests.project import Project

COMMIT = "0123456789abcdef" * 2 + "01234567"
TAG = "it's \"<b>&%_"
STAGES = """
    import scaling

    @stage
    def read(ctx: Context, *, numbers: Path, large: Path, model: ModelSource, words: str):
        (ctx.output / "sum").write_text(str(sum(map(int, numbers.read_text().split()))))
        print(Path("note.txt").exists() and Path("note.txt").read_text())
        for step in range(3):
            ctx.log({"loss": len(words) - step}, step)

    @stage
    def fit(ctx: Context, data: Path, *, lr: float, seed: int, offset: Path = Path("offset.txt")):
        score = scaling.BY * lr * int((data / "sum").read_text()) + int(offset.read_text())
        ctx.log({"score": score + seed, "lr": lr})
"""
SPEC = """
    name: study
    vars: {numbers: data/few.txt, lr: 1, seed: 0, unused: "${oc.env:HOME}"}
    stages:
      read:
        uses: mine:read
        with:
          numbers: ${vars.numbers}
          large: large.bin
          model: owner/model
          words: cost \\${x}
      fit:
        uses: mine:fit
        needs: {data: read}
        with: {lr: "${vars.lr}", seed: "${vars.seed}"}
      mean: {uses: eval.mean, needs: {scores: fit}, with: {metrics: [score, lr]}}
    sweep:
      grid: {vars.numbers: [data/few.txt, data/many.txt], vars.lr: [1, 2]}
      zip: [[vars.numbers, vars.lr]]
      seeds: [0, 1]
"""


def forget_modules():
    read_signature.cache_clear()
    for name in ("mine", "scaling"):
        sys.modules.pop(name, None)


def call(project, *arguments):
    """A command in this process, as if in a new one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project.folder)
        patch.setattr(sys, "path", list(sys.path))
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        forget_modules()
    assert done.exit_code == 0, done.output
    return done


def keys(project, spec):
    """Of each trial's stages, as they are planned in an empty workspace."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", list(sys.path))
        request = Request.of(str(project.folder / spec), [], sweep=None)
        try:
            _, campaign = request.plan(Workspace.at(project.folder / "empty"))
        finally:
            forget_modules()
    return [{name: x.key for name, x in trial.steps.items()} for trial in campaign.opening]


def recorded_keys(project, run):
    runs = Workspace.at(project.folder).runs
    trials = runs.state(runs.find(run)).trials.values()
    return [{name: x.planned.key for name, x in trial.stages.items()} for trial in trials]


def rows(project, sql):
    return query(sql, workspace=project.folder).values.tolist()


def in_mlflow(project):
    return {run.info.run_id: run.data.tags for run in project.mlflow_runs()[1]}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A sweep, and a run that finds all its stages cached. Then the code and data change."""
    project = Project(tmp_path_factory.mktemp("made"))
    project.write_stages("mine", STAGES)
    inputs = {"data/few.txt": "1 2", "data/many.txt": "1 2 3 4", "offset.txt": "100"}
    for name, text in (inputs | {"scaling.py": "BY = 10", "spec.yaml": SPEC}).items():
        project.write(name, text)
    project.write("note.txt", "as it was")
    with (project.folder / "large.bin").open("wb") as large:
        large.truncate(files.SMALL_BYTES + 1)
    HubPins(project.folder / ".retentia/hub")._write("owner/model", "main", COMMIT)
    project.call("sweep", "spec.yaml", "--tag", "grid")
    call(project, "run", "spec.yaml", "--tag", TAG, "--tag", "paper")
    for name in inputs:
        project.write(name, "7")
    project.write("scaling.py", "BY = 11")
    return project


@pytest.fixture
def copy(made, tmp_path):
    shutil.copytree(made.folder, tmp_path / "copy", ignore=shutil.ignore_patterns("large.bin"))
    return Project(tmp_path / "copy")


@pytest.mark.slow
def test_a_run_is_reproduced_elsewhere_after_its_code_and_data_have_changed(made, tmp_path):
    elsewhere = Project(tmp_path)
    said = call(made, "reproduce", "paper", tmp_path / "paper").stderr
    assert f"owner/model@{COMMIT}" in (tmp_path / "paper/spec.yaml").read_text()
    requirements = (tmp_path / "paper/requirements.txt").read_text()
    assert f"duckdb=={version('duckdb')}\n" in requirements
    assert f"Retentia {version('retentia')}." in requirements
    ((source, digest),) = json.loads((tmp_path / "paper/retentia.lock").read_text())["large"]
    assert source == str(made.folder / "large.bin") and digest in said
    # As if the installed Retentia had changed too: the folder's stage is the one that runs.
    built_in = tmp_path / "paper/code/retentia/pipelines/eval/mean.py"
    built_in.write_text(built_in.read_text() + "    ctx.log({'own': 1})\n")
    elsewhere.write("scaling.py", "BY = 12")
    elsewhere.call("run", "paper/spec.yaml")
    asked = 'select "read.loss", "fit.score", "mean.mean" from results'
    assert rows(elsewhere, asked) == [[7, 130, 65.5]]
    assert rows(made, f"{asked} join tags using (run_id) where tag = 'paper'") == [[7, 130, 65.5]]
    assert rows(elsewhere, 'select "mean.own" from results') == [[1]]


@pytest.mark.slow
def test_a_reproduced_sweep_or_trial_has_the_keys_that_it_had(made, tmp_path):
    project, before = Project(tmp_path), recorded_keys(made, "grid")
    assert "retentia sweep" in call(made, "reproduce", "grid", tmp_path / "all").stdout
    assert keys(project, "all/spec.yaml") == before
    assert "oc.env" not in (tmp_path / "all/spec.yaml").read_text()
    call(made, "reproduce", "grid", tmp_path / "one", "--trial", 3)
    assert keys(project, "one/spec.yaml") == before[3:]

    spec = tmp_path / "one/spec.yaml"
    spec.write_text(spec.read_text().replace(str(made.folder), str(tmp_path)))
    for size in (files.SMALL_BYTES + 2, 5):
        with (tmp_path / "large.bin").open("wb") as large:
            large.truncate(size)
        with pytest.raises(UsageError, match=r"large\.bin is not what run"):
            keys(project, "one/spec.yaml")


@pytest.mark.slow
def test_a_stored_output_is_reproduced_by_the_stages_that_made_it(copy):
    copy.write("next.yaml", "stages: {taken: {from: grid/3/fit}}")
    call(copy, "run", "next.yaml")
    call(copy, "reproduce", "last", "again")
    then = recorded_keys(copy, "grid")[3]
    assert keys(copy, "again/spec.yaml") == [{"taken--read": then["read"], "taken": then["fit"]}]


@pytest.mark.slow
def test_a_search_is_reproduced_as_the_points_that_it_drew(copy):
    call(copy, "reproduce", "grid", "all")
    search = "{trials: 2, space: {vars.lr: {choice: [2]}, vars.numbers: {choice: [many.txt]}}}"
    copy.write("many.txt", "1 2 3 4")
    copy.write(
        "search.yaml",
        f"""
        extends: all/spec.yaml
        without: [sweep.grid, sweep.zip]
        sweep: {{objectives: {{fit.score: max}}, search: {search}}}
        """,
    )
    assert "Ray" not in call(copy, "sweep", "search.yaml").stderr
    call(copy, "reproduce", "last", "drawn")
    assert keys(copy, "drawn/spec.yaml") == recorded_keys(copy, "grid")[2:]


@pytest.mark.slow
def test_a_file_that_a_stage_opened_by_itself_is_copied_only_as_it_was(copy):
    call(copy, "reproduce", "paper", "same")
    assert (copy.folder / "same/note.txt").read_text() == "as it was"
    copy.write("note.txt", "another")
    assert "note.txt by itself. It has changed" in call(copy, "reproduce", "paper", "other").stderr
    assert not (copy.folder / "other/note.txt").exists()


SECRET = "q7Zp41xKd9Lm20vB"
AWKWARD = {
    "small/data/a.txt": "small",
    "small/notes.txt": "the option's",
    "inputs/notes.txt": "the stage's own",
    "one/set/a.txt": "one",
    "one/set/.env": "A=1",
    "two/set/a.txt": "two",
    "two/set/.env": "A=2",
    "three/only/a.txt": "three",
    "three/only/.env": "A=3",
    ".login": SECRET,
    "hf_token.txt": SECRET + "\n",
    "settings.yaml": f"rate: 3\napi_key: {SECRET}\n",
    "tools/__init__.py": f'PASSWORD = "{SECRET}"\n',
    "tools/credentials.json": f'["{SECRET}"]',
    "specs/spec.yaml": """
        stages:
          read:
            uses: mine:read
            with:
              paths: [../large/data, ../small/data, ../small/notes.txt, ../one/set, ../two/set,
                      ../three/only, ../.login]
        """,
}


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """What `reproduce` makes of a run whose inputs share names, and whose files hold secrets."""
    project = Project(tmp_path_factory.mktemp("awkward"))
    project.write_stages(
        "mine",
        """
        import tools

        @stage
        def read(ctx: Context, *, paths: list[Path]):
            for name in ("inputs/notes.txt", "hf_token.txt", "settings.yaml"):
                Path(name).read_text()
        """,
    )
    for name, text in (AWKWARD | {"large/data/a.txt": ""}).items():
        project.write(name, text)
    os.truncate(project.folder / "large/data/a.txt", files.SMALL_BYTES + 1)
    project.call("run", "specs/spec.yaml")
    call(project, "reproduce", "last", "out")
    return project.folder / "out"


@pytest.mark.slow
def test_an_input_is_never_reproduced_by_another_of_its_name(awkward):
    spec = yaml.safe_load((awkward / "spec.yaml").read_text())
    large, small, notes, *sets, _ = (awkward / x for x in spec["stages"]["read"]["with"]["paths"])
    assert large == awkward.parent / "large/data"
    texts = [(folder / "a.txt").read_text() for folder in (small, *sets)]
    assert texts == ["small", "one", "two", "three"]
    assert sets[-1] == awkward / "inputs/only"
    assert notes.read_text() == "the option's"


@pytest.mark.slow
def test_a_reproduced_folder_holds_no_secret_and_no_hidden_file(awkward):
    written = [file for file in awkward.rglob("*") if file.is_file()]
    assert not [x for x in written if SECRET.encode() in x.read_bytes() or x.name[0] == "."]
    assert (awkward / "settings.yaml").read_text() == "rate: 3\napi_key: <api_key>\n"
    assert (awkward / "code/tools/__init__.py").read_text() == 'PASSWORD = "<PASSWORD>"\n'
    assert "hf_token.txt has the label" in (awkward / "spec.yaml").read_text()


@pytest.mark.parametrize(
    ("name", "text", "is_secret"),
    [
        ("config.json", '{"rate": 3, "api_key": "%s"}', True),
        ("config", "[default]\naws_secret_access_key = %s\n", True),
        ("a.toml", 'url = "https://me:%s@example.org/"', True),
        ("a.py", 'os.environ["HF_TOKEN"] = "%s"', True),
        ("key.txt", "%s", True),
        ("a.py", 'token = tokenizer.eos_token\nsecret = "MY_SERVICE_KEY"\nname = "%s"', False),
        ("facts.json", '[{"question": "Which?", "password": "%s"}]', False),
        ("facts.jsonl", '{"question": "Which?", "password": "%s"}', False),
        ("story.txt", "She wrote it down.\nPassword: %s\n", False),
        ("answer.txt", "%s", False),
    ],
)
def test_settings_and_code_may_hold_a_secret_but_data_holds_none(name, text, is_secret):
    assert list(secrets_in_file(Path(name), text % SECRET)) == [SECRET] * is_secret


@pytest.mark.slow
def test_compare_names_the_data_that_differs_by_its_content(made):
    lines = call(made, "compare", "paper", "grid/2", "--format", "markdown").stdout.splitlines()
    option, data = (line for line in lines if line.startswith(("| option", "| data", "| code")))
    assert option == "| option | fit | lr | 1.0 | 2.0 |"
    assert data.startswith("| data | read | numbers | few.txt (") and "many.txt (" in data
    assert "| fit.score | 130 | 300 | +170 |" in lines


@pytest.mark.slow
def test_a_tag_shows_everywhere_and_keeps_its_run_from_gc(copy):
    assert rows(copy, "select tag from tags order by run_id, tag") == [["grid"], [TAG], ["paper"]]
    call(copy, "tag", "grid", "grid", "--remove")
    call(copy, "tag", TAG, "final")
    assert [list(tags) for (tags,) in rows(copy, "select tags from runs order by run_id")] == [
        [],
        ["final", TAG, "paper"],
    ]
    shown = {tags.get("retentia.tags") for tags in in_mlflow(copy).values()}
    assert shown == {None, "", f"final, {TAG}, paper"}
    assert TAG in call(copy, "status").stdout

    assert "the outputs of 1 of 2 runs" in call(copy, "gc", "--keep-last", 0).stdout
    call(copy, "reproduce", "final", "kept")
    (sweep,) = rows(copy, "select min(run_id) from runs")[0]
    with pytest.raises(UsageError, match="no longer in the store"):
        call(copy, "reproduce", sweep, "lost")
    assert not (copy.folder / "lost").exists()


@pytest.mark.slow
def test_rm_keeps_what_another_run_uses_with_its_metrics_until_that_goes_too(copy):
    metrics = "select stage, name, step, value from metrics {} order by all"
    before = rows(copy, metrics.format("join tags using (run_id) where tag = 'paper'"))
    tracked = {x for (x,) in rows(copy, "select mlflow_run_id from stages where trial = 0")}
    store, colleague = copy.folder / ".retentia/store", Project(copy.folder / "colleague")
    for name in ("results.duckdb", "mlflow.db"):
        shutil.copy(copy.folder / name, colleague.folder)

    everything = sorted(store.rglob("*"))
    assert "Would remove" in call(copy, "rm", "grid", "--dry-run").stdout
    assert sorted(store.rglob("*")) == everything
    call(copy, "rm", "grid")
    call(colleague, "sync", "--store", store)
    for project in (copy, colleague):
        assert rows(project, metrics.format("")) == before
        assert rows(project, "select count(*) from internal.points") == [[len(before)]]
        assert len(in_mlflow(project)) == 4 and tracked < in_mlflow(project).keys()
    assert len(list(store.glob("attempts/*/records.jsonl"))) == 3
    call(copy, "reproduce", "paper", "again")
    (copy.folder / "results.duckdb").unlink()
    call(copy, "sync")
    assert rows(copy, metrics.format("")) == before

    call(copy, "rm", "paper")
    assert not [x for name in ("attempts", "keys", "runs", "tags") for x in store.glob(f"{name}/*")]
    assert (rows(copy, "from runs"), rows(copy, "from internal.points")) == ([], [])
    assert not in_mlflow(copy)


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("crowded"))
    for run, tags in [("run-a", ["twice"]), ("run-b", ["twice", "a"]), ("run-c", ["going"])]:
        status = "running" if "going" in tags else "done"
        workspace = record(project.folder, run, [({}, {"e": stage()})], status=status, tags=tags)
        if status == "done":
            workspace.runs.stop_beating(run)
    return project


@pytest.mark.parametrize("command", ["tag {} x", "rm {}", "compare a {}", "reproduce {} out"])
@pytest.mark.parametrize(
    ("run", "message"),
    [("twince", "no run 'twince'. Did you mean 'twice'"), ("twice", "fits 2 runs: run-b, run-a")],
)
def test_an_unknown_run_or_an_ambiguous_tag_is_refused(crowded, command, run, message):
    with pytest.raises(UsageError, match=message):
        call(crowded, *command.format(run).split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rm", "going"], "run-c is still going"),
        (["reproduce", "going", "out"], "run-c is still going"),
        (["rm", "a"], "run-c is using the store"),  # which may be about to take an output of it
        (["rm", "b"], "no tag 'b'"),
        (["rm", ""], "no run ''"),
        (["tag", "a", "last"], "cannot be a tag"),
        (["tag", "a", "fine", "x/y"], "cannot be a tag"),
        (["run", "teach-facts", "--tag", "\x1b[2J"], "cannot be a tag"),
        (["tag", "a", "twice", "absent", "--remove"], "no tag 'absent'"),
    ],
)
def test_a_refused_command_changes_nothing(crowded, arguments, message):
    before = sorted(crowded.folder.rglob("*"))
    with pytest.raises(UsageError, match=message):
        call(crowded, *arguments)
    assert sorted(crowded.folder.rglob("*")) == before


@pytest.mark.slow
def test_a_run_that_is_still_going_takes_a_tag(made, tmp_path):
    project = Project(tmp_path)
    shutil.copy(made.folder / "mlflow.db", tmp_path)  # which is quicker than making one
    record(tmp_path, "r1", [({}, {"e": stage(status="running")})], status="running")
    call(project, "tag", "last", "early")
    assert rows(project, "from tags") == [["r1", "early"]]
    assert "early" in [tags.get("retentia.tags") for tags in in_mlflow(project).values()]


@pytest.mark.slow
def test_a_tag_moves_only_from_an_unfinished_run_of_the_same_spec(made, tmp_path):
    project = Project(tmp_path)
    shutil.copy(made.folder / "mlflow.db", tmp_path)
    record(tmp_path, "other", [({}, {"e": stage()})], status="failed", tags=["paper"])
    Workspace.at(tmp_path).runs.stop_beating("other")
    project.write("spec.yaml", "stages: {a: {uses: 'mine:work'}}")
    project.write_stages("mine", "@stage\ndef work(ctx: Context): raise ValueError")
    project.call("run", "spec.yaml", "--tag", "paper", "--tag", "mine", code=1)
    project.write_stages("mine", "@stage\ndef work(ctx: Context): ctx.log({'score': 1})")
    project.call("run", "spec.yaml", "--tag", "paper")
    call(project, "run", "spec.yaml", "--tag", "paper")
    found = rows(project, "select status, tags from runs where run_id != 'other' order by run_id")
    expected = [("failed", ["mine"]), ("done", ["paper"]), ("done", ["paper"])]
    assert [(status, list(tags)) for status, tags in found] == expected
    assert Workspace.at(tmp_path).runs.tags("other") == {"other": ["paper"]}
    assert "mine, paper" not in [tags.get("retentia.tags") for tags in in_mlflow(project).values()]


@pytest.mark.parametrize(("status", "moves"), [("failed", False), ("cancelled", True)])
def test_a_sweep_that_only_lost_some_trials_keeps_its_tag(tmp_path, status, moves):
    trials = [({"n": 0}, {"e": stage()}), ({"n": 1}, {"e": stage(status="failed")})]
    runs = record(tmp_path, "r1", trials, status=status, tags=["paper"]).runs
    assert bool(runs.resumed_by(runs.info("r1"), "paper")) == moves


def test_a_tag_names_a_job_whose_run_never_began(project):
    workspace = Workspace.at(project.folder)
    workspace.prepare()
    place = {"address": "nowhere", "store": workspace.storage.location, "submitted_at": 0}
    Submission(run_id="job-1", name="one", status="failed", **place)._save(workspace)
    call(project, "tag", "last", "remote")
    assert call(project, "status", "remote").stdout.startswith("one: failed")
    assert "run job-1" in call(project, "rm", "remote", "--dry-run").stdout
