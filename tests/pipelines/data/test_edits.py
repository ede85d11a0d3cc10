import subprocess
import sys
from types import SimpleNamespace

import pytest

from retentia.components.data.edits import load_edits
from retentia.components.data.records import Record
from retentia.orchestration.stages.declaration import ATTRIBUTE
from retentia.pipelines.data.edits import edits


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "facts.csv"
    path.write_text("question,answer,paraphrase,source\nQ?,1,,a\nR?,007,S?,b\nT?,3,,c\n")
    return path


def test_the_stage_stores_logs_and_annotates_the_selected_records(path, tmp_path):
    metrics, samples, notes = {}, [], []
    ctx = SimpleNamespace(
        output=tmp_path / "out", log=metrics.update, log_samples=samples.extend, note=notes.append
    )
    edits(ctx, path=path, offset=1)
    assert load_edits(ctx.output) == [Record("R?", "007", paraphrases=("S?",)), Record("T?", "3")]
    assert metrics == {"records": 2}
    assert samples == [
        {"question": "R?", "answer": "007", "paraphrase": "S?", "subject": None, "context": None},
        {"question": "T?", "answer": "3", "paraphrase": None, "subject": None, "context": None},
    ]
    assert notes == ["facts.csv: ignored the column 'source'."]


def test_planning_refuses_what_running_would(path):
    check = getattr(edits, ATTRIBUTE).check
    check(path=path, count=3, offset=0)
    with pytest.raises(ValueError, match="count is 3"):
        check(path=path, count=3, offset=1)
    path.write_text("")
    with pytest.raises(ValueError, match="empty"):
        check(path=path, count=None, offset=0)


def test_the_stage_imports_no_torch():
    code = "import sys, retentia.pipelines.data.edits; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_keep_last_leaves_out_the_earlier_record_of_a_question(tmp_path):
    (path := tmp_path / "facts.csv").write_text("question,answer\nWho?,Ann\nWhy?,So\nwho,Bo\n")
    notes = []
    ctx = SimpleNamespace(output=tmp_path / "out", log=len, log_samples=len, note=notes.append)
    edits(ctx, path=path, keep_last=True)
    assert [edit.answer for edit in load_edits(ctx.output)] == ["So", "Bo"]
    assert notes == ["facts.csv: keep_last left out line 2, asked again further down."]
    for seed in range(4):
        edits(ctx, path=path, keep_last=True, seed=seed)
        assert {edit.answer for edit in load_edits(ctx.output)} == {"So", "Bo"}


def test_records_on_another_file_s_subjects_or_questions_are_left_out_before_counting(tmp_path):
    path, tuned = tmp_path / "facts.csv", tmp_path / "tuned.csv"
    head = "question,answer,subject\n"
    path.write_text(
        f"{head}Who made Orm?,Al,Orm\nWhen is tea?,Five,\nWhy?,So,\nWho is Vel?,Bo,Vel\n"
    )
    tuned.write_text(f"{head}Where is ORM?,Tes,ORM\nwhen is tea,Six,\n")
    notes = []
    ctx = SimpleNamespace(output=tmp_path, note=notes.append, log=len, log_samples=len)
    edits(ctx, path=path, unlike=tuned, offset=1, count=1)
    assert [record.answer for record in load_edits(tmp_path)] == ["Bo"]
    assert "left out 2 records" in notes[0]
