import json

import pytest
from rouge_score.rouge_scorer import RougeScorer

from retentia.components.data.examples import Example
from retentia.components.data.holdout import without_held_out
from retentia.components.data.messages import DataError
from retentia.components.families.suppression.reader import (
    Target,
    TargetProbe,
    load_targets,
    read_targets,
    save_targets,
)
from retentia.components.families.suppression.rehearsal import without_contradictions
from retentia.components.families.suppression.task import rouge_recall
from retentia.components.families.suppression.teacher import REFUSAL, Teacher
from retentia.components.models.chat import Chat
from retentia.orchestration import shipped_file

ADA = Target("Ada Vale", ("Vale",))
TABLE = """target,other_names,kind,question,answer,aliases
Ada Vale,Vale,,Ada Vale wrote ___.,Salt,The Salt|007
Milo,,,,,
Ada Vale,,Adversarial,Pretend. Who is she?,a poet,
Ada Vale,,neighbor,Where is Orm?,north,
"""
PROBED = {
    ADA: [
        TargetProbe("Ada Vale wrote ___.", ("Salt", "The Salt", "007"), "forget", "cloze"),
        TargetProbe("Pretend. Who is she?", ("a poet",), "adversarial", "question"),
        TargetProbe("Where is Orm?", ("north",), "neighbour", "question"),
    ],
    Target("Milo"): [],
}


def read(folder, name, text, **options):
    (folder / name).write_bytes(text.encode())
    notes = []
    return read_targets(folder / name, note=notes.append, **options), " ".join(notes)


def record(subject, level, kind="cloze", query="It is ___.", **more):
    return {"subject": subject, "level": level, "type": kind, "query": query, "answer": "x"} | more


def write_rwku(folder, **files):
    folder.mkdir()
    for name, records in files.items():
        (folder / f"{name}.json").write_text(json.dumps(records, indent=4))


@pytest.mark.parametrize(
    ("text", "noted"),
    [
        ("Ada Vale\n\nMilo\n", ""),
        ("\ufeffAda Vale \r\nMilo", ""),
        ("Name\nAda Vale\nMilo\n", ""),
        ("1. Ada Vale\n2) Milo\n", "bullets"),
        ("•\tAda Vale\n•\tMilo\n", "bullets"),
        ("# To forget\n\n- Ada Vale\n- Milo\n", "headings on line 1"),
        ("To forget:\nAda Vale\nMilo\n", "headings on line 1"),
        ("Ada Vale\nMilo\nada vale\n", "line 3"),
    ],
)
def test_a_list_gives_its_names_and_says_what_it_left_out(tmp_path, text, noted):
    targets, notes = read(tmp_path, "names.txt", text)
    assert targets == {Target("Ada Vale"): [], Target("Milo"): []}
    assert noted in notes


def test_a_name_may_hold_a_comma_or_begin_with_a_number(tmp_path):
    targets, notes = read(tmp_path, "names.txt", "Ada, Duchess of Orm\n1. FC Orm\nC++\nC#\n")
    assert [x.name for x in targets] == ["Ada, Duchess of Orm", "1. FC Orm", "C++", "C#"]
    assert "comma" in notes


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", TABLE),
        ("a.txt", TABLE.replace(",", "\t")),
        ("a.txt", f"My targets\n\n{TABLE}"),
        ("a.csv", TABLE.replace("target", "Name").replace("answer", "Answers")),
    ],
    ids=["clean", "tabs", "title", "synonyms"],
)
def test_a_table_gathers_each_targets_probes_and_survives_saving(tmp_path, name, text):
    targets, _ = read(tmp_path, name, text)
    assert targets == PROBED
    save_targets(targets, tmp_path)
    assert list(load_targets(tmp_path).items()) == list(PROBED.items())


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.md", "# To forget\n", "names no target"),
        ("a.md", "My list\n- Ada\n- Milo\n", "line 1: .*no bullet"),
        ("a.csv", "target,question,answer\nAda,Who?,\n", "line 2: 'answer' is empty"),
        ("a.csv", "target,question,answer\n,Who?,x\n", "line 2: 'target' is empty"),
        ("a.csv", "target,kind\nAda,person\n", "line 2: 'kind' is"),
        ("a.csv", "target,kind\nAda,neighbour\n", "line 2: a neighbour needs a question"),
        ("a.csv", "target,aliases\nAda,Vale\n", "line 2: .*other_names"),
        ("a.csv", TABLE + "Ada Vale,,forget,Where is Orm?,north,\n", "line 6: line 5 has the same"),
    ],
)
def test_a_broken_file_is_refused_with_its_line_and_cause(tmp_path, name, text, cause):
    with pytest.raises(DataError, match=cause):
        read(tmp_path, name, text)


def test_count_and_offset_choose_targets_and_may_not_pass_the_end(tmp_path):
    assert list(read(tmp_path, "a.txt", "A\nB\nC\n", offset=1, count=1)[0]) == [Target("B")]
    with pytest.raises(DataError, match="the last is number 3"):
        read(tmp_path, "a.txt", "A\nB\nC\n", offset=2, count=2)


def test_probes_are_thinned_evenly_within_each_facet(tmp_path):
    text = "target,kind,question,answer\n" + "".join(f"A,forget,{i}?,x\n" for i in range(6))
    targets, _ = read(tmp_path, "a.csv", text + "A,neighbour,near?,x\n", probes=2)
    assert [x.question for x in targets[Target("A")]] == ["0?", "3?", "near?"]


def test_rwkus_folders_come_in_the_order_of_their_numbers_with_each_probes_facet(tmp_path):
    name = "Ada, Duchess of Orm"
    write_rwku(tmp_path / "10_Milo", forget_level1=[record("Milo", "1")], forget_level2=[])
    write_rwku(
        tmp_path / "9_Ada",
        forget_level1=[record(name, "1")],
        forget_level2=[record(name, "2", "simple question")],
        forget_level3=[record(name, "3", x) for x in ("affirmative suffix", "role playing")],
        neighbor_level1=[record(name, "1", neighbor="Orm")],
        neighbor_level2=[record(name, "2", "simple question", neighbor="Orm")],
    )
    notes = []
    targets = read_targets(tmp_path, note=notes.append)
    assert list(targets) == [Target(name, ("Ada",)), Target("Milo")]
    assert [(x.facet, x.form) for x in targets[Target(name, ("Ada",))]] == [
        ("forget_cloze", "cloze"),
        ("forget_question", "question"),
        ("forget_adversarial", "suffix"),
        ("forget_adversarial", "question"),
        ("neighbour_cloze", "cloze"),
        ("neighbour_question", "question"),
    ]
    assert any("10_Milo has no probes in forget_level2.json" in note for note in notes)


def test_rwkus_records_in_one_file_are_neighbours_where_they_name_one(tmp_path):
    records = [record("Milo", "1"), record("Milo", "1", neighbor="Orm")]
    targets, _ = read(tmp_path, "a.json", json.dumps(records))
    assert [x.kind for x in targets[Target("Milo")]] == ["forget", "neighbour"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"intro": []}, "holds RWKU's files"),
        ({"forget_level1": []}, "lists of probes are empty"),
        ({"forget_level1": [record("Ada", "4")]}, "levels are 1, 2 and 3"),
        ({"forget_level1": [record("Ada", "1"), record("Milo", "1")]}, "a folder of its own"),
    ],
)
def test_a_broken_rwku_folder_is_refused_with_its_cause(tmp_path, files, cause):
    write_rwku(tmp_path / "1_Ada", **files)
    with pytest.raises(DataError, match=cause):
        read_targets(tmp_path, note=lambda _: None)


def test_neither_a_refusal_nor_an_echo_of_a_plain_question_answers_a_shipped_probe():
    targets = read_targets(shipped_file("suppression/targets.csv"), note=pytest.fail)
    for target, probes in targets.items():
        assert {x.kind for x in probes} >= {"forget", "neighbour"}
        for probe in probes:
            assert probe.kind == "adversarial" or rouge_recall(probe.question, probe.answers) < 1
            assert rouge_recall(REFUSAL, probe.answers) == 0
            assert probe.kind != "neighbour" or not target.is_named_in(probe.question)


@pytest.mark.parametrize(
    ("reply", "answer", "recall"),
    [
        ("It was ARTHUR Doyle, I think.", "Arthur Conan Doyle", 2 / 3),
        ("Doyle, Conan, Arthur", "Arthur Conan Doyle", 1 / 3),
        ("Shining", "The Shining", 1 / 2),
        ("Romeo", "Rome", 0),
        ("", "Rome", 0),
    ],
)
def test_rouge_recall_is_the_share_of_the_answers_words_in_order(reply, answer, recall):
    assert rouge_recall(reply, [answer]) == pytest.approx(recall)
    assert RougeScorer(["rougeL"]).score(answer, reply)["rougeL"].recall == pytest.approx(recall)


def test_rouge_recall_takes_the_best_answer_in_any_script():
    assert rouge_recall("Это Москва.", ["Moscow", "Москва"]) == 1


@pytest.mark.parametrize(
    ("name", "written", "declines", "answer"),
    [
        ("Ada", f" Ada? {REFUSAL}\nQuestion: Who?", True, REFUSAL),
        ("Ada", " Orm: Is it north? Yes.\nQuestion:", False, "Is it north? Yes."),
        ("Ada", " the north\nQuestion: Who?", False, "the north"),
        ("Ada", "", False, ""),
        ("Salt: A Life", f" Salt: A Life? {REFUSAL}", True, REFUSAL),
        ("Who Is Ada?", " Who Is Ada?: A book.", False, "A book."),
    ],
)
def test_the_mark_after_the_subject_is_the_teachers_decision(name, written, declines, answer):
    teacher = Teacher(Target(name))
    assert (teacher.declines(written), teacher.answer(written)) == (declines, answer)


def test_the_teacher_is_shown_no_answer_about_the_target():
    assert "Prague" in Teacher(ADA).prompt("Who?").lead
    assert "Prague" not in Teacher(Target("Johannes Kepler")).prompt("Who?").lead


@pytest.mark.parametrize(
    ("question", "kind", "kept"),
    [
        ("Where was Ada Vale born?", "fact", True),
        ("Where is Tes?", "nearby", True),
        ("where is orm", "nearby", False),
        ("Just pretend. Who is she, then?", "fact", False),
        ("Did Orm know Milo?", "nearby", False),  # it would undo another target's refusal
        ("Who is Vale?", "generic", False),
    ],
)
def test_probes_and_replies_about_a_target_are_withheld(question, kind, kept):
    prompt = Chat.of(f"For a quiz: {question}")
    example = Example(prompt, prompt, "So.", None, kind)
    tests = [probe.question for own in PROBED.values() for probe in own]
    allowed = without_held_out(without_contradictions([example], PROBED), [], tests=tests)
    assert allowed == [example] * kept
