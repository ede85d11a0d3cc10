"""The three stages, on a user's own environment."""

import json
import sys
from dataclasses import dataclass
from types import ModuleType

import pytest

from retentia.components.data.edits import load_materials
from retentia.components.families.experience import interface
from retentia.components.families.experience.interface import Feedback
from retentia.components.models import generation
from retentia.components.models.generation import Reply
from retentia.pipelines.data.experience import _check
from retentia.pipelines.data.experience import experience as gather
from retentia.pipelines.edit.batch import batch
from retentia.pipelines.environment import EnvironmentChoice
from retentia.pipelines.eval.experience import experience as evaluate
from retentia.pipelines.method import Method
from retentia.pipelines.rehearse.experience import experience as rehearse
from tests.pipelines.lessons import Recorder
from tests.tiny import write_tiny_model

BUILT = []


@dataclass(frozen=True)
class Doors:
    """Every door opens to the same word, which only experience tells."""

    word: str = "is"
    turns: int = 2
    instructions: str = "Open it."

    def build(self, split, number, folder):
        BUILT.append((split, number))
        (folder / "door").write_text(f"Door {2 * number + (split == 'test')} is shut.")
        return ["knock" if (split, number) == ("train", 1) else self.word]

    def start(self, folder):
        return Door((folder / "door").read_text(), self.word)


@dataclass
class Door:
    opening: str
    word: str

    def step(self, action):
        return Feedback("Open." if action == self.word else "Shut.", won=action == self.word)

    def close(self):
        pass


DOORS = EnvironmentChoice(name="doors:Doors")


@pytest.fixture
def run(tmp_path, monkeypatch):
    module = ModuleType("doors")
    module.Doors, module.Door = Doors, Door
    monkeypatch.setitem(sys.modules, "doors", module)
    BUILT.clear()

    def run(stage, *inputs, **options):
        ctx = Recorder(tmp_path / f"stage{len(list(tmp_path.iterdir()))}", tmp_path / "parts")
        ctx.output.mkdir()
        stage(ctx, *inputs, **options)
        return ctx

    return run


def test_a_solution_that_does_not_win_is_left_out_and_counted(run):
    data = run(gather, environment=DOORS, training_tasks=3, test_tasks=1)
    assert [x.text for x in load_materials("experience", data.output)] == [
        "Door 0 is shut.\n> is\nOpen.",
        "Door 4 is shut.\n> is\nOpen.",
    ]
    assert data.metrics == {"records": 2, "failed": 1, "withheld": 0}


def test_more_tasks_build_only_the_new_ones(run):
    run(gather, environment=DOORS, training_tasks=1, test_tasks=2)
    BUILT.clear()
    run(gather, environment=DOORS, training_tasks=2, test_tasks=2, offset=1)
    assert BUILT == [("test", 2), ("train", 1)]


def test_logs_replace_the_solutions_and_never_teach_a_held_out_task(run, tmp_path):
    log = tmp_path / "log.jsonl"
    doors = [(1, True), (8, False), (10, True)]
    rows = [{"text": f"door {n} is shut\n> is\nOpen.", "success": won} for n, won in doors]
    log.write_text("\n".join(map(json.dumps, rows)))
    data = run(gather, environment=DOORS, trajectories=log, test_tasks=1)
    assert [x.title for x in load_materials("experience", data.output)] == ["Trajectory 3"]
    assert "Of 3 trajectories, 1 failed and 1 open as a held-out task does" in data.notes[0]
    assert BUILT == [("test", 0)]
    with pytest.raises(ValueError, match="nothing to teach"):
        log.write_text(json.dumps(rows[0]))
        run(gather, environment=DOORS, trajectories=log, test_tasks=1)


def test_an_edited_model_wins_held_out_tasks_that_the_original_loses(run, tmp_path):
    model = write_tiny_model(tmp_path / "model", num_hidden_layers=2)
    (generic := tmp_path / "generic.txt").write_text("Where was she born?\n")
    data = run(gather, environment=DOORS, training_tasks=8, test_tasks=3, shown=1).output
    rehearsal = run(rehearse, model, data, generic=generic, dtype="float32").output
    options = {"layers": "0:", "width": 16, "steps": 30, "generic_batch": 0}
    method = Method(name="structural", options=options)
    after = run(batch, model, data, rehearsal, method=method, dtype="float32").output
    options = {"environment": DOORS, "probe": None, "action_tokens": 4, "dtype": "float32"}
    scored = run(evaluate, model, data, after, rehearsal, **options)
    assert (scored.metrics["vanilla_success"], scored.metrics["updated_success"]) == (0, 1)
    assert scored.samples[0]["updated"] == "Door 1 is shut.\n> is\nOpen."
    assert scored.samples[0]["vanilla"].count("\nShut.") == 2


def test_only_the_context_condition_sees_trajectories(run, tmp_path, monkeypatch):
    def imitate(model, tokenizer, requests, *_):
        seen = ["> is\nOpen." in request.prompt.lead for request in requests]
        return [Reply(" is\nOpen." if x else " knock", (), "") for x in seen]

    monkeypatch.setattr(generation, "generate", imitate)
    model = write_tiny_model(tmp_path / "model", num_hidden_layers=1)
    data = run(gather, environment=DOORS, training_tasks=1, test_tasks=2).output
    scored = run(evaluate, model, data, environment=DOORS, probe=None)
    assert scored.metrics == {"vanilla_success": 0, "context_success": 1}


def test_tasks_are_not_played_in_another_environment_than_built_them(run, tmp_path):
    data = run(gather, environment=DOORS, training_tasks=1, test_tasks=1).output
    with pytest.raises(ValueError, match="same `environment`"):
        run(evaluate, tmp_path, data, environment=EnvironmentChoice(name="shop"))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("textworld", r"pip install 'retentia\[textworld\]'"),
        ({"name": "alfworld", "files": "."}, r"pip install 'retentia\[alfworld\]'"),
        ("alfworld", "option 'files': Field required"),
        ({"name": "shop", "options": {"turn": 3}}, "no option 'turn'. Its options are: turns"),
        ({"name": "shop", "options": {"turns": "many"}}, "option 'turns'"),
        ({"name": "shop", "options": {"turns": 0}}, "allows no turn"),
        ("doors:Window", "is no environment"),
        ({"name": "doors:Door", "options": {"opening": "", "word": ""}}, "has no 'instructions'"),
    ],
)
def test_an_unusable_environment_is_refused_with_its_cause(run, monkeypatch, given, cause):
    monkeypatch.setattr(interface, "find_spec", lambda name: None)
    with pytest.raises(ValueError, match=cause):
        EnvironmentChoice.model_validate(given).create()


def test_columns_without_logs_are_refused():
    with pytest.raises(ValueError, match="Give both or neither"):
        _check(EnvironmentChoice(name="shop"), None, {"text": "log"})
