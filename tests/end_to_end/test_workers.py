"""Data-parallel stages through Ray Train, and training that outlives its worker."""

import json
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file

from retentia.components.data.edits import save_records
from retentia.components.data.examples import Example, save_examples
from retentia.components.data.records import Record
from retentia.components.models.chat import Chat
from retentia.pipelines.cortex.consolidate import consolidate
from retentia.pipelines.edit.sequential import sequential
from retentia.pipelines.method import Method
from tests.components.training.recorder import Recorder
from tests.pipelines import lessons
from tests.project import Project
from tests.tiny import write_tiny_model

pytestmark = pytest.mark.slow

STAGES = """
    import contextlib, re, shutil

    @stage
    def copy(ctx, *, path: Path):
        shutil.copytree(path, ctx.output, dirs_exist_ok=True)

    @stage(data_parallel=True)
    def regress(ctx, *, marks: str):
        import torch
        from line import fit

        def die_once(step):
            if step == 4 and ctx.rank == 1 and not Path(marks, "died").exists():
                Path(marks, "died").touch()
                print("last words:", os.environ["MY_TOKEN"], flush=True)
                os._exit(1)

        weights, steps = fit(ctx, die_once)
        seen = [os.environ["CUDA_VISIBLE_DEVICES"], torch.distributed.get_backend()]
        ctx.log_samples([{"weights": weights, "steps": steps, "seen": seen, "rank": ctx.rank}])
        (ctx.output / f"rank{ctx.rank}").touch()

    @stage(data_parallel=True)
    def trouble(ctx, *, marks: str, fails: bool):
        Path(marks, f"pid-{os.getpid()}").touch()
        if not fails:
            time.sleep(600)
        if ctx.rank == 1:
            print("said by the second")
            raise ValueError("Only here.")

    @stage
    def census(ctx, teams: list[Path]):
        import psutil

        for _ in range(300):  # they take a moment to end
            titles = []
            for process in psutil.Process().parent().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    titles += process.cmdline()[:1]
            assert any("_run_stage" in title for title in titles)
            if not (left := re.findall(r"ray::(?:\\w*Train|Synchro|_run_distr)\\S*", str(titles))):
                return
            time.sleep(0.2)
        raise ValueError(left)
"""
LINE = """
    import torch
    from lightning.pytorch import LightningModule
    from retentia.components.training.trainer import stage_trainer

    class Line(LightningModule):
        def training_step(self, batch, index):
            self.before(self.global_step)
            self.steps += 1
            loss = (self.line(batch[0]) - batch[1]).square().mean()
            self.log("loss", loss, sync_dist=True)
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)

    def fit(ctx, before):
        torch.manual_seed(0)
        module = Line()
        module.line, module.before, module.steps = torch.nn.Linear(2, 1), before, 0
        rows = torch.utils.data.TensorDataset(torch.randn(7, 2), torch.randn(7, 1))
        with stage_trainer(ctx, max_epochs=3, checkpoint_seconds=0) as trainer:
            trainer.fit(module, torch.utils.data.DataLoader(rows, 3, shuffle=True))  # 3, 3 and 1
        return module.line.weight[0].tolist(), module.steps
"""
OPTIONS = {"steps": 5, "layers": "2:", "width": 4, "dtype": "float32", "average": "token"}
SEQUENCE = {
    "method": {"name": "structural", "options": {"steps": 3, "layers": "2:", "optimizer": "adamw"}},
    "score_every": None,
    "dtype": "float32",
}
EXAMPLES = [
    *(
        Example(Chat.of(question), Chat.of(f"{answer}\n{question}"), answer, record)
        for record, (question, answer) in enumerate([("Who?", "Ann Lee"), ("Which river?", "Oz")])
    ),
    *(
        Example(Chat.of(x), Chat.of(x), "Fine", None, "generic")
        for x in ("How?", "Why not?", "So?")
    ),
]


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """Five teams are ready at once, and each takes every GPU. One that leaked would block all."""
    folder = tmp_path_factory.mktemp("workers")
    for name in ("home", "marks", "examples"):
        (folder / name).mkdir()
    project = Project(
        folder,
        RAY_OVERRIDE_RESOURCES='{"CPU": 2, "GPU": 2}',
        HOME=str(folder / "home"),
        MY_TOKEN="open-sesame-42",
    )
    project.write_stages("mine", STAGES)
    project.write("line.py", LINE)
    write_tiny_model(folder / "tiny")
    save_examples(EXAMPLES, folder / "examples")
    save_records([Record(x.student.user, x.answer) for x in EXAMPLES[:2]], folder / "examples")
    marks = f"marks: '{folder / 'marks'}'"
    project.write(
        "spec.yaml",
        f"""
        stages:
          slow:
            uses: mine:trouble
            with: {{{marks}, fails: false}}
            resources: {{workers: 2, gpu: 1}}
            timeout: 1s
          broken:
            uses: mine:trouble
            with: {{{marks}, fails: true}}
            resources: {{workers: 2, gpu: 1}}
          regress: {{uses: 'mine:regress', with: {{{marks}}}, resources: {{workers: 2, gpu: 1}}}}
          census: {{uses: 'mine:census', needs: {{teams: [regress, consolidate, sequence]}}}}
          base: {{uses: 'mine:copy', with: {{path: tiny}}}}
          examples: {{uses: 'mine:copy', with: {{path: examples}}}}
          consolidate:
            uses: cortex.consolidate
            needs: {{model: base, rehearsal: examples}}
            with: {json.dumps(OPTIONS)}
            resources: {{workers: 2, gpu: 0}}
          sequence:
            uses: edit.sequential
            needs: {{model: base, edits: examples, rehearsal: examples}}
            with: {json.dumps(SEQUENCE)}
            resources: {{workers: 2, gpu: 0}}
        """,
    )
    project.call("run", "spec.yaml", code=1)
    project.stages = {row["stage"]: row for row in project.sql("from stages")}
    project.losses = project.sql("from metrics where name = 'loss' order by step")
    return project


def assert_same_curve(ran, stage, alone):
    rows = [row for row in ran.losses if row["stage"] == stage]
    assert [row["step"] for row in rows] == [step for step, _ in alone.curves["loss"]]
    assert [row["value"] for row in rows] == pytest.approx(alone.values("loss"), rel=1e-4)


def test_two_workers_consolidate_as_one_does(ran, tmp_path):
    alone = Recorder(tmp_path / "alone")
    consolidate(alone, ran.folder / "tiny", ran.folder / "examples", **OPTIONS)
    assert ran.stages["consolidate"]["status"] == "done", ran.stages["consolidate"]["error"]
    folders = (Path(ran.stages["consolidate"]["output"]), alone.output)
    found, expected = (load_file(next(folder.glob("delta*"))) for folder in folders)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-5)
    assert_same_curve(ran, "consolidate", alone)


def test_two_workers_edit_in_sequence_as_one_does(ran, tmp_path):
    alone, examples = lessons.Recorder(tmp_path / "alone", tmp_path), ran.folder / "examples"
    options = SEQUENCE | {"method": Method(**SEQUENCE["method"])}
    sequential(alone, ran.folder / "tiny", examples, examples, **options)
    assert ran.stages["sequence"]["status"] == "done", ran.stages["sequence"]["error"]
    for name in ("delta-0.safetensors", "delta-1.safetensors"):
        folders = (Path(ran.stages["sequence"]["output"]), alone.output)
        torch.testing.assert_close(*(load_file(x / name) for x in folders), rtol=1e-3, atol=1e-4)
    last = [row["value"] for row in ran.losses if row["stage"] == "sequence"][-1]
    assert last == pytest.approx(alone.metrics["loss"], rel=1e-3)


def test_a_team_that_loses_a_worker_resumes_and_ends_as_one_unharmed_worker_does(ran):
    module, alone = {}, Recorder()
    exec((ran.folder / "line.py").read_text(), module)
    weights, steps = module["fit"](alone, lambda step: None)
    stage = ran.stages["regress"]
    assert (stage["status"], stage["attempts"]) == ("done", 2), stage["error"]
    (row,) = ran.sql("select data::text as data from samples where stage = 'regress'")
    sample = json.loads(row["data"])
    assert sample["weights"] == pytest.approx(weights, rel=1e-4)
    assert (sample["steps"], sample["rank"]) == (steps - 4, 0)
    assert sample["seen"] == ["0,1", "gloo"]
    assert_same_curve(ran, "regress", alone)
    assert [path.name for path in Path(stage["output"]).iterdir()] == ["rank0"]


def test_the_last_words_of_a_dead_worker_reach_the_log_without_secrets(ran):
    assert "last words: <MY_TOKEN>" in ran.call("logs", "last", "regress").stdout


def test_the_processes_of_a_team_end_with_it_and_not_with_the_run(ran):
    assert ran.stages["census"]["status"] == "done", ran.stages["census"]["error"]


def test_an_error_in_any_worker_fails_the_attempt_once_and_publishes_nothing(ran):
    stage = ran.stages["broken"]
    assert (stage["status"], stage["attempts"], stage["output"]) == ("failed", 1, None)
    assert stage["error"].startswith("Worker 1: mine.py:")
    assert "said by the second" in ran.call("logs", "last", "broken").stdout


def test_a_timeout_frees_every_worker_and_nothing_is_left_behind(ran):
    assert "timeout" in ran.stages["slow"]["error"]
    processes = [int(mark.name[4:]) for mark in (ran.folder / "marks").glob("pid-*")]
    assert processes
    assert not [each for each in processes if psutil.pid_exists(each)]
    assert not (ran.folder / "home" / "ray_results").exists()
    assert not list(ran.folder.rglob("fit.safetensors"))
    assert not list(ran.folder.glob("**/attempts/*-1"))
