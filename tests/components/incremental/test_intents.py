"""Reading labelled texts, and parting them into groups."""

import json
from pathlib import Path

import pytest

from retentia.components.incremental.intents import Labelled, Sizes, arrange, read_intents
from retentia.orchestration import shipped_file

SHARED = Path(__file__).parents[4] / "shared" / "data"


def groups_of(path, note=pytest.fail, **sizes):
    return arrange(*read_intents(path, None, note), Sizes(**{"groups": 1} | sizes), note)


def labels(groups):
    return [{x.label for x in group.examples} for group in groups]


@pytest.mark.parametrize(
    ("name", "counts", "groups", "size"),
    [("clinc150/data_full.json", [15_000, 4_500], 10, 15), ("banking77", [10_003, 3_080], 7, 11)],
)
def test_the_published_files_have_their_published_sizes(name, counts, groups, size):
    if not (SHARED / name).exists():
        pytest.skip(f"{SHARED / name} is absent")
    parts = read_intents(SHARED / name, None, print)
    assert list(map(len, parts)) == counts
    assert list(map(len, labels(arrange(*parts, Sizes(groups), print)))) == [size] * groups


def test_the_three_layouts_read_alike(tmp_path):
    splits = {"train": [["a b", "top_up"]], "test": [["c", "Top up"]], "oos_test": [["d", "oos"]]}
    (tmp_path / "clinc.json").write_text(json.dumps(splits))
    (tmp_path / "train.csv").write_text('text,category\n"a\nb",top_up\n')
    (tmp_path / "test.csv").write_text("text,category\nc,top_up\n")
    (tmp_path / "own.csv").write_text("Intent;Utterance;Split\ntop up;a b;\ntop up;c;Test\n")
    for name in ("clinc.json", ".", "own.csv"):
        found = read_intents(tmp_path / name, None, pytest.fail)
        assert found == ([Labelled("a b", "top up")], [Labelled("c", "top up")])


def test_groups_are_disjoint_and_an_offset_gives_other_classes():
    path = shipped_file("intents.csv")
    first = groups_of(path, groups=2, classes=5, examples=3)
    assert [len(x.examples) for x in first] == [6, 9] and [len(x.tests) for x in first] == [4, 6]
    assert all(not set(x.examples) & set(x.tests) for x in first)
    parted = labels(first + groups_of(path, offset=5))
    assert sum(map(len, parted)) == len(set().union(*parted)) == 9


def test_a_test_item_that_is_an_example_is_left_out(tmp_path):
    (path := tmp_path / "a.csv").write_text("text,label,split\nhi,a,\nHi,a,test\nho,a,test\n")
    (group,) = groups_of(path, (notes := []).append)
    assert group.tests == [Labelled("ho", "a")] and "left out: 1" in notes[0]


@pytest.mark.parametrize(
    ("name", "content", "sizes", "message"),
    [
        ("a.csv", "text,label\nx,a\ny,a\nz,b\n", {}, "'b' needs an example and another text"),
        ("a.csv", "text,label\nx,a\ny,a\n", {"groups": 2}, "cannot fill 2 `groups`"),
        ("a.csv", "text,label\nx,a\ny,a\n", {"classes": 2}, "too few"),
        ("a.csv", "text,label,split\nx,a,\ny,b,test\n", {}, "no examples of 'b'"),
        ("a.csv", "text,label,split\nx,a,dev\n", {}, "line 2: 'split' is 'dev'"),
        ("a.json", '{"train": [["x", "a"], ["y"]]}', {}, 'item 2 of "train"'),
    ],
)
def test_what_cannot_be_used_is_explained(tmp_path, name, content, sizes, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(ValueError, match=message):
        groups_of(tmp_path / name, **sizes)
