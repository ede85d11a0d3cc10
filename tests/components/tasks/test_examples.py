"""Each task's labels against a definition that shares no code with it."""

import re
from random import Random
from types import SimpleNamespace

import pytest
import torch

from retentia.components.naming import Chosen
from retentia.components.tasks.sets import draw_sets, save_sets
from retentia.components.tasks.table import TASKS, build_task
from retentia.components.tasks.training import score

PATTERNS = {"parity": "0*(10*10*)*", "aa": "(aa)*", "abab": "(abab)*"}


def examples(name, split, count=20, **options):
    task, random = build_task(Chosen(name, options)), Random(1)
    return [task.draw(random, split) for _ in range(count)]


@pytest.mark.parametrize("name", PATTERNS)
@pytest.mark.parametrize(("split", "least", "most"), [("train", 2, 50), ("bin1", 51, 100)])
def test_a_regular_language_labels_the_prefixes_that_match(name, split, least, most):
    for inputs, labels in examples(name, split):
        prefixes = ["".join(inputs[: i + 1]) for i in range(len(inputs))]
        assert labels == ["yes" if re.fullmatch(PATTERNS[name], x) else "no" for x in prefixes]
        assert labels[-1] == "yes" and least <= len(inputs) <= most


@pytest.mark.parametrize(("name", "letters"), [("anbn", "ab"), ("anbncn", "abc")])
def test_a_counting_language_labels_what_may_follow(name, letters):
    members = ["".join(x * n for x in letters) for n in range(1, 12)]
    for inputs, labels in examples(name, "bin0", bin0=[1, 9]):
        text = "".join(inputs)
        assert text in members
        for end, label in enumerate(labels, 1):
            follow = {x[end : end + 1] or "end" for x in members if x.startswith(text[:end])}
            assert set(label.split("|")) == follow


def test_shuffle_labels_the_depths_that_are_above_zero():
    names = {(0, 0): "neither", (1, 0): "round", (0, 1): "square", (1, 1): "both"}
    for inputs, labels in examples("shuffle2", "bin1"):
        for end, label in enumerate(labels, 1):
            depths = [inputs[:end].count(a) - inputs[:end].count(b) for a, b in ("()", "[]")]
            assert min(depths) >= 0 and label == names[depths[0] > 0, depths[1] > 0]
        assert labels[-1] == "neither" and 51 <= len(inputs) <= 100


@pytest.mark.parametrize("name", ["recall", "noisy-recall", "fuzzy-recall"])
@pytest.mark.parametrize("length", [12, 128])
def test_recall_asks_exactly_the_values_of_keys_seen_before(name, length):
    for inputs, labels in examples(name, "accuracy", length=length):
        text, seen, expected = " ".join([*inputs, labels[-1]]) + " ", {}, []
        for key, value in re.findall(r"((?:k\d+ )+)((?:v\d+ )+)", text):
            expected += seen.get(key, "").split()
            assert seen.setdefault(key, value) == value
        assert expected and [x for x in labels if x] == expected
        assert all(x in (None, y) for x, y in zip(labels, inputs[1:], strict=False))
    for inputs, labels in examples(name, "train", length=length):
        assert labels[:-1] == inputs[1:]


def test_selective_copy_asks_for_the_words_in_order_after_the_marker():
    for inputs, labels in examples("selective-copy", "train"):
        assert len(inputs) == 256 and inputs[-17:] == ["copy", *"_" * 16]
        assert labels == [None] * 240 + [x for x in inputs if x.startswith("t")]


def test_memorisation_has_one_map_whose_values_are_never_read():
    drawn = examples("memorisation", "train", 100) + examples("memorisation", "accuracy", 200)
    facts = {pair for x in drawn for pair in zip(x.inputs[::2], x.labels[1::2], strict=True)}
    assert len(facts) == len(dict(facts)) == len({value for _, value in facts}) == 127
    assert not {value for _, value in facts} & {word for x in drawn for word in x.inputs}


@pytest.mark.parametrize("name", [x for x in TASKS.entries if not x.startswith("a")])
def test_held_out_sets_are_seeded_and_share_no_input(name):
    task, notes = build_task(Chosen(name)), []
    sets = draw_sets(task, 60, 20, 20, 3, notes.append)
    assert sets == draw_sets(task, 60, 20, 20, 3, notes.append) and not notes
    assert sets != draw_sets(task, 60, 20, 20, 4, notes.append)
    inputs = [{tuple(x.inputs) for x in drawn} for drawn in sets.values()]
    assert len(set.union(*inputs)) == sum(map(len, inputs))
    assert all(len(x) == 20 for x in inputs[1:])
    words = {word for drawn in sets.values() for x in drawn for word in (*x.inputs, *x.labels)}
    assert words <= {None, *task.words()}


def test_a_small_language_is_tested_on_each_member_once_and_says_so():
    notes = []
    sets = draw_sets(build_task(Chosen("aa")), 1000, None, 500, 0, notes.append)
    assert sorted(len(x.inputs) for x in sets["bin1"]) == list(range(52, 101, 2))
    assert "bin0 holds 25, of which 25 are also trained on" in notes[0]


class ParityOracle:
    device = torch.device("cpu")

    def __init__(self, wrong_at):
        self.wrong_at = wrong_at

    def __call__(self, input_ids, use_cache):
        odd = (input_ids == 1).cumsum(1) % 2
        odd[:, self.wrong_at] ^= 1
        return SimpleNamespace(logits=torch.eye(5)[2 + odd])


def test_an_oracle_scores_one_and_a_single_wrong_position_fails_the_string(tmp_path):
    task = build_task(Chosen("parity"))
    rows = save_sets(task, draw_sets(task, 5, 30, 5, 0, print), tmp_path).rows("bin0")
    assert score(ParityOracle([]), rows, whole=True, batch=7).accuracy == 1
    assert score(ParityOracle([1]), rows, whole=True, batch=7).accuracy == 0
    by_label = score(ParityOracle([1]), rows, whole=False, batch=7).accuracy
    assert by_label == pytest.approx(1 - 30 / int(rows.lengths.sum()))


@pytest.mark.parametrize(("split", "length"), [("train", 24), ("length_4x", 96)])
def test_every_needle_is_asked_for_the_value_after_its_key(split, length):
    for inputs, labels in examples("needle", split, length=24, needles=3):
        hidden = dict(re.findall(r"(k\d+) (v\d+)", " ".join(inputs)))
        assert len(inputs) == length and len(hidden) == 3 == len(set(inputs[-3:]))
        assert labels == [None] * (length - 3) + [hidden[key] for key in inputs[-3:]]


def test_a_story_in_filler_keeps_its_order_and_asks_where_someone_went_last():
    for inputs, labels in examples("babi", "length_2x"):
        *facts, question = " ".join(x for x in inputs if not re.fullmatch(r"f\d+", x)).split(" . ")
        last = [fact for fact in facts if fact.split()[0] == question.split()[2]][-1]
        assert len(inputs) == 128 and labels == [None] * 127 + [last.split()[-1]]


@pytest.mark.parametrize("story", ["qa1", "qa2", "qa3"])
def test_stories_have_only_the_words_of_their_task(story):
    task = build_task(Chosen("babi", {"story": story, "length": 96}))
    drawn = examples("babi", "train", story=story, length=96)
    assert {word for x in drawn for word in (*x.inputs, x.labels[-1])} <= set(task.words())
