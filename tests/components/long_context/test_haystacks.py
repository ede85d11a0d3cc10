"""Needles and stories in filler, solved by readers that see only the prompt."""

import re
from pathlib import Path

import pytest

from retentia.components.corpus.vocabularies import byte_tokenizer
from retentia.components.data.messages import DataError
from retentia.components.long_context.haystack import build_haystacks
from retentia.components.long_context.needles import KINDS, needle_puzzles
from retentia.components.long_context.prose import read_prose
from retentia.components.long_context.question import Framing
from retentia.components.long_context.reasoning import (
    Story,
    file_puzzles,
    invented_puzzles,
    read_stories,
)
from tests.tiny import tiny_tokenizer

PROSE = read_prose(None, 0, print)[:5000]
BYTES = Framing(byte_tokenizer())
PUBLISHED = Path(__file__).parents[4] / "shared/data/babi/qa2_two-supporting-facts_test.txt"
STORIES = "1 Ann went to the hall.\n2 Where is Ann? \thall\t1\n3 Bo went to the yard.\n"
STORIES += "4 Where is Bo?\tyard\t3\n1 Cy went to the shed.\n2 Where is Cy?\tshed\t1\n"


def look_up(text):
    body, _, question = text.rpartition("\n")
    needles = re.findall(r"s for (\S+) is: ([\w-]+)\.", body)
    return [value for key, value in needles if f" {key}" in question], len(needles)


def follow(text):
    """Replays the facts, and answers the last line."""
    rooms, holders, trails = {}, {}, {}
    for who, verb, what in re.findall(r"(Daniel|John|Mary|Sandra) ([a-z ]+?) the (\w+)", text):
        if verb.endswith(" to"):
            rooms[who] = what
        else:
            dropped = verb in ("dropped", "discarded", "put down", "left")
            holders[what] = None if dropped else who
        for thing, holder in holders.items():
            if holder in rooms and trails.setdefault(thing, [None])[-1] != rooms[holder]:
                trails[thing].append(rooms[holder])
    subject, later = re.search(r"Where \w+ (?:the )?(\w+)(?: before the (\w+))?\?$", text).groups()
    trail = trails.get(subject) or [rooms[subject]]
    return trail[trail.index(later) - 1] if later else trail[-1]


@pytest.mark.parametrize("framing", [BYTES, Framing(tiny_tokenizer())], ids=["bytes", "chat"])
def test_a_haystack_fills_its_length_and_looking_the_keys_up_scores_one(framing):
    counts = {"multikey": (1, 4), "multiquery": (4, 4), "multivalue": (4, 4)}
    for question in build_haystacks(needle_puzzles(list(KINDS), 2), PROSE, [1200], framing, print):
        values, needles = look_up(question.text)
        assert 1180 < framing.size(question) <= 1200
        assert (len(values), needles) == counts.get(question.task, (1, 1))
        assert question.score(" and ".join(values).upper()) == 1
        assert question.score(values[0]) == 1 / len(values)
        assert question.score("1234567") == 0
        assert question.solved().endswith(f" {', '.join(question.answers)}.\n")


def test_needles_lie_at_evenly_spread_depths():
    questions = build_haystacks(needle_puzzles(["passkey"], 5), PROSE, [2500], BYTES, print)
    for index, question in enumerate(questions):
        before, after = re.split(r"One of the special .*? is: \d+\.", question.text.split("\n")[1])
        assert len(before) / len(before + after) == pytest.approx(index / 4, abs=0.02)


def test_short_filler_repeats_with_a_note_even_without_full_stops():
    notes, puzzles = [], needle_puzzles(["number"], 1)
    (question,) = build_haystacks(puzzles, "no stop " * 50, [1500], BYTES, notes.append)
    assert BYTES.size(question) > 1480 and "repeats" in notes[0]


def test_replaying_the_facts_of_an_invented_story_scores_one_and_hedging_scores_zero():
    puzzles = invented_puzzles(["qa1", "qa2", "qa3"], 60)
    questions = build_haystacks(puzzles, PROSE, [0], BYTES, print)
    for question in questions + build_haystacks(puzzles[::20], PROSE, [1500], BYTES, print):
        answer = follow(question.text)
        other = next(
            x for x in ("garden", "office", "kitchen") if x not in question.text[-15:] + answer
        )
        assert question.score(f" In the {answer.title()}. Not the {other}.") == 1
        assert question.score(other) == question.score(f"{answer} or {other}") == 0


@pytest.mark.skipif(not PUBLISHED.exists(), reason="The published bAbI files are not at hand.")
def test_the_published_stories_are_read_so_that_replaying_them_gives_their_answers():
    puzzles = file_puzzles([PUBLISHED], 2000, 0, print)
    questions = build_haystacks(puzzles, PROSE, [0], BYTES, print)
    assert len(questions) == 1000 and {x.task for x in questions} == {"qa2"}
    assert all(x.score(follow(x.text)) for x in questions)


@pytest.mark.parametrize("text", [STORIES, STORIES.replace("\t", "  ").replace("\n", "\r\n")])
def test_a_question_gets_the_facts_of_its_own_story(text, tmp_path):
    (path := tmp_path / "qa1.txt").write_bytes(text.encode())
    assert read_stories(path, print)[1:] == [
        Story(("Ann went to the hall.", "Bo went to the yard."), "Where is Bo?", "yard"),
        Story(("Cy went to the shed.",), "Where is Cy?", "shed"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Ann left.\n", "line 1: 'Ann left.' is no numbered"),
        ("1 Ann left.\n3 Bo left.\n", "line 2: the number 3"),
        ("1 Ann left.\n2 Where is Ann?\n", "line 2: the question has no answer"),
        ("1 Ann left.\n2 Where is Ann?\t\t1\n", "line 2: the question has no answer"),
        ("1 Ann left.\n", "has no question"),
    ],
)
def test_a_malformed_story_is_refused_with_its_line(text, message, tmp_path):
    (path := tmp_path / "qa1.txt").write_text(text)
    with pytest.raises(DataError, match=message):
        read_stories(path, print)
