import csv
import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from retentia.components.evaluation.suites.reader import (
    Dataset,
    Source,
    load_selection,
    save_selection,
    select,
)
from retentia.orchestration import shipped_file

MMLU = shipped_file("suites/mmlu")
SHARED = Path("../shared/data")


def read(suite, path=None, note=pytest.fail, **options):
    return select(Source(suite, path, **options), note)


def content(selection):
    groups = [selection.items, *selection.solved.values()]
    return [[replace(item, place="") for item in group] for group in groups]


def hub_rows(split):
    return [
        {"question": question, "subject": file.stem.rpartition("_")[0], "choices": choices}
        | {"answer": "ABCD".index(letter)}
        for file in sorted((MMLU / split).iterdir())
        for question, *choices, letter in csv.reader(file.read_text().splitlines())
    ]


def test_mmlu_is_the_same_with_letters_with_a_header_and_as_on_the_hub(tmp_path):
    for split in ("test", "dev"):
        (folder := tmp_path / "numbered" / split).mkdir(parents=True)
        (tmp_path / f"{split}.json").write_text(json.dumps(rows := hub_rows(split)))
        for subject in {row["subject"] for row in rows}:
            own = [
                [x["question"], *x["choices"], x["answer"]] for x in rows if x["subject"] == subject
            ]
            with (folder / f"{subject}_{split}.csv").open("w", newline="") as file:
                header = ["question", *(f"choice{i}" for i in range(4)), "answer"]
                csv.writer(file).writerows([header, *own])
    original = read("mmlu", MMLU, shots=2)
    assert [(x.question, x.choices["ABCD".index(x.answer)]) for x in original.items][:1] == [
        ("Which of these tastes sour?", "lemon")
    ]
    assert [len(group) for group in content(original)] == [24, 2, 2, 2]
    assert content(read("mmlu", tmp_path / "numbered", shots=2)) == content(original)
    assert content(read("mmlu", tmp_path, shots=2)) == content(original)
    save_selection(original, tmp_path)
    assert load_selection(tmp_path) == original


@pytest.mark.parametrize("saved", [False, True])
def test_a_dataset_gives_the_items_that_its_files_do(tmp_path, saved, offline_datasets):
    splits = {x: offline_datasets.Dataset.from_list(hub_rows(x)) for x in ("test", "dev")}
    if saved:
        offline_datasets.DatasetDict(splits).save_to_disk(tmp_path / "quiz")
    else:
        for name, rows in splits.items():
            rows.to_parquet(tmp_path / "quiz" / "all" / f"{name}-00000-of-00001.parquet")
        files = [{"split": name, "path": f"all/{name}-*"} for name in splits]
        card = {"configs": [{"config_name": "all", "data_files": files}]}
        (tmp_path / "quiz" / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")
    dataset = Dataset(folder=tmp_path / "quiz", subset=None if saved else "all")
    found = read("mmlu", dataset=dataset, shots=1, count=9)
    assert content(found) == content(read("mmlu", MMLU, shots=1, count=9))
    with pytest.raises(ValueError, match="no split 'train', but test, dev"):
        read("mmlu", dataset=replace(dataset, split="train"))
    with pytest.raises(ValueError, match=r"quiz \(test\), row 1: there is no 'text'"):
        read("lambada", dataset=dataset)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(ValueError, match=r"pip install 'retentia\[datasets\]'"):
        Source("mmlu", dataset=Dataset("owner/name"))


def test_a_larger_count_extends_the_sample_and_a_seed_changes_it():
    def sample(count, seed=0, **options):
        return read("mmlu", MMLU, count=count, seed=seed, **options).items

    assert set(sample(5)) < set(sample(12)) != set(sample(12, seed=1))
    assert sample(5, seed=None) == sample(None)[:5] != sample(5)
    notes = []
    assert sample(99, note=notes.append) == sample(None) and "there are 24" in notes[0]


def test_a_text_file_is_cut_into_passages_that_lose_nothing(tmp_path):
    text = "".join(f"Line {number} of the text.\n" for number in range(1, 600))
    for name, own in {"wiki.test.raw": text, "wiki.train.raw": "No.", "README.md": "No."}.items():
        (tmp_path / name).write_text(own)
    items = read("perplexity", tmp_path).items
    assert len(items) == 4 and "".join(item.question for item in items) == text
    assert all(x.question.startswith(f"Line {x.place.split()[-1]} ") for x in items)


def test_guessing_at_bbh_scores_one_in_the_number_of_options():
    items = read("bbh", shipped_file("suites/bbh")).items
    assert {(x.topic, x.chance) for x in items} == {("comparisons", 1 / 2), ("odd_one_out", 1 / 3)}


@pytest.mark.parametrize(
    ("suite", "name", "text", "options", "message"),
    [
        ("mmlu", "a.csv", "Q1,w,x,y,z,A\nQ2,w,x,y,z,4\n", {}, "line 2: the answer is '4'"),
        ("mmlu", "a.csv", "Q1,w,x,y,z,A\nQ2,w,,y,z,B\n", {}, "line 2: a question needs four"),
        ("mmlu", "a.csv", "Q1,w,x,y,z,A\n", {"shots": 1}, "fewer solved examples: a has 0"),
        ("gsm8k", "a.csv", "question,answer\nHow many?,a few\n", {}, "line 2: the answer must"),
        ("lambada", "a.jsonl", '{"text": "Word"}', {}, "line 1: a passage must end"),
        ("lambada", "a.jsonl", '{"text": "A b"}', {"shots": 1}, "takes no solved examples"),
        ("bbh", "a.json", '{"examples": [{"input": "Q"}]}', {}, "example 1 needs"),
        ("perplexity", "a.jsonl", '{"text": ""}', {}, "every text is empty"),
        ("simpleqa", "a.pdf", "text", {}, r"no test files here \(found a.pdf\)"),
        ("hellaswag", "a.csv", "text", {}, "no suite 'hellaswag'.*eval.harness"),
    ],
)
def test_bad_input_is_refused_with_its_place(tmp_path, suite, name, text, options, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        read(suite, tmp_path, lambda _: None, **options)


def test_a_question_is_never_its_own_solved_example():
    with pytest.raises(ValueError, match="is also a solved example"):
        read("mmlu", MMLU, shots=1, examples=MMLU / "test")


@pytest.mark.skipif(not SHARED.is_dir(), reason=f"{SHARED} is not here")
@pytest.mark.parametrize(
    ("suite", "count"),
    [("mmlu", 1140), ("gsm8k", 1319), ("bbh", 1500), ("humaneval", 164), ("lambada", 1000)],
)
def test_the_published_files_are_read_whole(suite, count):
    shots = 5 if suite == "mmlu" else 0
    assert len(read(suite, SHARED / suite, lambda _: None, shots=shots).items) == count


def test_a_split_is_told_in_any_case_and_another_than_the_test_is_named(tmp_path):
    (tmp_path / "Anatomy_Dev.csv").write_text("Solved?,a,b,c,d,A\n")
    read("mmlu", tmp_path, (notes := []).append)
    assert ["the dev split was read" in note for note in notes] == [True]
    (tmp_path / "Anatomy_Test.csv").write_text("Asked?,a,b,c,d,A\n")
    assert [(x.question, x.topic) for x in read("mmlu", tmp_path).items] == [("Asked?", "Anatomy")]
