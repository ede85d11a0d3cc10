from types import SimpleNamespace

import pytest

from retentia.components.data.edits import load_materials
from retentia.components.data.records import Probe, Record
from retentia.components.families.document import reader
from retentia.components.families.document.parts import QUESTIONS_FILE, load_questions
from retentia.orchestration.stages.declaration import ATTRIBUTE, shipped_file
from retentia.pipelines.data.document import document

check = getattr(document, ATTRIBUTE).check


@pytest.fixture
def ctx(tmp_path):
    ctx = SimpleNamespace(output=tmp_path / "out", metrics={}, samples=[], notes=[])
    ctx.log, ctx.log_samples, ctx.note = ctx.metrics.update, ctx.samples.extend, ctx.notes.append
    return ctx


@pytest.fixture
def folder(tmp_path):
    files = {"10.md": "# Ten\nIt is red.", "2.TXT": "It costs 007.", "a/b.html": "<p>Deep."}
    files |= {".git/x.txt": "Hidden.", "~$lock.docx": "x", "photo.png": "x"}
    for name, text in files.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_text(text)
    (tmp_path / "in/a/circle").symlink_to(tmp_path / "in")
    return tmp_path / "in"


def test_a_folder_is_read_in_order_and_what_is_skipped_is_named(ctx, folder):
    document(ctx, path=folder)
    parts = load_materials("document", ctx.output)
    assert parts == [
        Record.material("document", "2.TXT, part 1", "2\nIt costs 007."),
        Record.material("document", "10.md, part 1", "Ten\nIt is red."),
        Record.material("document", "a/b.html, part 1", "b\nDeep."),
    ]
    assert ctx.samples == [{"title": part.title, "text": part.text} for part in parts]
    assert ctx.metrics == {"files": 3, "parts": 3, "words": 8, "questions": 0}
    (note,) = ctx.notes
    assert note.startswith("Skipped files of other kinds: photo.png.")
    assert load_questions(ctx.output) == []


def test_questions_are_stored_checked_against_the_text_and_never_taught(ctx, folder):
    path = folder / "quiz.txt"
    path.write_text("Frage,answer,aliases\nCost?,007,\nColour?,ruby,red|pink\nWho?,Agnes,\n")
    document(ctx, path=folder, questions=path, columns={"question": "Frage"})
    assert load_questions(ctx.output) == [
        Probe("Cost?", ("007",)),
        Probe("Colour?", ("ruby", "red", "pink")),
        Probe("Who?", ("Agnes",)),
    ]
    assert ctx.metrics["files"] == 3
    assert "1 of 3 questions: 'Who?'" in ctx.notes[-1]


def test_questions_in_a_newer_format_or_from_another_stage_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"uses data\.document"):
        load_questions(tmp_path)
    (tmp_path / QUESTIONS_FILE).write_text('{"format_version": 2}')
    with pytest.raises(ValueError, match="Upgrade"):
        load_questions(tmp_path)


def test_planning_refuses_what_running_would(folder, monkeypatch):
    check(folder, None, None)
    with pytest.raises(ValueError, match="Give both"):
        check(folder, None, {"question": "Frage"})
    with pytest.raises(ValueError, match="question"):
        check(folder, folder / "2.TXT", None)
    (folder / "empty").mkdir()
    with pytest.raises(ValueError, match="no document"):
        check(folder / "empty", None, None)
    monkeypatch.setattr(reader, "MOST_WORDS", 7)
    with pytest.raises(ValueError, match="limit of 7 words"):
        check(folder, None, None)
    with (folder / "big.txt").open("wb") as file:
        file.truncate(16 * 2**20 + 1)
    with pytest.raises(ValueError, match=r"big\.txt: .*limit of 16 MiB"):
        check(folder / "big.txt", None, None)


@pytest.mark.parametrize(
    ("name", "words", "count"), [("example", 500, 30), ("reference", 3000, 50)]
)
def test_a_shipped_document_holds_the_answers_to_all_its_questions(ctx, name, words, count):
    questions = shipped_file(f"document/{name}-questions.csv")
    document(ctx, path=shipped_file(f"document/{name}.md"), questions=questions)
    assert ctx.notes == []
    assert ctx.metrics["words"] >= words
    assert ctx.metrics["questions"] == count
