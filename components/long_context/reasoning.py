"""bAbI stories (Weston et al. 2015), read from the published text format or invented.

They are scattered in filler, and scored, as BABILong does it (Kuratov et al. 2024).
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from random import Random
from typing import Literal, NamedTuple

from retentia.components.data.matching import words
from retentia.components.data.messages import DataError, Note, quoted
from retentia.components.data.text import read_text
from retentia.components.long_context.haystack import Puzzle
from retentia.components.long_context.question import Question

_FORMAT = "A line is `1 Ann went to the hall.`, or `2 Where is Ann?`, a tab and the answer."
_LINE = re.compile(r"\s*(\d{1,9})\s+(\S.*)")
_QUESTION = re.compile(r"([^\t?]+\?|[^\t]+(?=\t)) *\t? *([^\t]*?)(?:\t.*|(?: +\d+)*)")
_OPENING = "Some facts are hidden in the following text. Use them to answer the question after it."
_END = re.compile(r"[.\n]")


class Story(NamedTuple):
    facts: tuple[str, ...]
    question: str
    answer: str


def read_stories(path: Path, note: Note) -> list[Story]:
    """One for each question, with the facts before it since the line numbers last began at 1."""
    stories: list[Story] = []
    facts: list[str] = []
    previous = 0
    for line, text in enumerate(read_text(path, note).replace("\xa0", " ").split("\n"), 1):
        if not text.strip():
            continue
        if not (parts := _LINE.fullmatch(text.rstrip())):
            raise DataError.at(path, line, f"{quoted(text)} is no numbered sentence. {_FORMAT}")
        if (number := int(parts[1])) not in (1, previous + 1):
            problem = f"the number {number} neither begins a story nor follows the one before it."
            raise DataError.at(path, line, f"{problem} Number each story's lines from 1.")
        facts, previous = facts if number > 1 else [], number
        if not (asked := _QUESTION.fullmatch(parts[2])):
            facts.append(parts[2])
        elif facts and re.match(r"\w", asked[2]):
            stories.append(Story(tuple(facts), asked[1].strip(), asked[2].strip()))
        else:
            lack = "no answer after it" if facts else "no fact before it"
            raise DataError.at(path, line, f"the question has {lack}. {_FORMAT}")
    if not stories:
        raise DataError.at(path, None, f"the file has no question. {_FORMAT}")
    return stories


StoryTask = Literal["qa1", "qa2", "qa3"]

ROOMS = ("bathroom", "bedroom", "garden", "hallway", "kitchen", "office")
_PEOPLE = ("Daniel", "John", "Mary", "Sandra")
_THINGS = ("apple", "football", "milk")
_MOVES = ("went to", "moved to", "journeyed to", "travelled to")
_TAKES = ("took", "grabbed", "picked up")
_DROPS = ("dropped", "discarded", "put down")
_PHRASES = (*ROOMS, *_PEOPLE, *_THINGS, *_MOVES, *_TAKES, *_DROPS, "Where is was the before . ?")
STORY_WORDS = tuple(dict.fromkeys(" ".join(_PHRASES).split()))  # of the invented ones
_FACTS = {"qa1": (2, 10), "qa2": (4, 16), "qa3": (8, 24)}  # the least and the most


def invent_story(task: StoryTask, random: Random) -> Story:
    """In the manner of bAbI's tasks 1 to 3, whose answers take one, two and three facts."""
    while True:
        facts, rooms, trails = _events(random, random.randint(*_FACTS[task]), things=task != "qa1")
        if task == "qa1":
            questions = [(f"Where is {person}?", room) for person, room in rooms.items()]
        elif task == "qa2":
            questions = [(f"Where is the {thing}?", trail[-1]) for thing, trail in trails.items()]
        else:
            questions = [
                (f"Where was the {thing} before the {room}?", before)
                for thing, trail in trails.items()
                for before, room in pairwise(trail)
                if trail.count(room) == 1
            ]
        if questions:
            return Story(tuple(facts), *random.choice(questions))


def _events(
    random: Random, count: int, *, things: bool
) -> tuple[list[str], dict[str, str], dict[str, list[str]]]:
    """The facts, each person's last room, and the rooms in which each thing has been."""
    facts = []
    rooms: dict[str, str] = {}
    trails: dict[str, list[str]] = {}
    holders: dict[str, str] = {}
    for _ in range(count):
        person, thing = random.choice(_PEOPLE), random.choice(_THINGS)
        here = rooms.get(person)
        handles = things and random.random() < 0.6
        if handles and holders.get(thing) == person:
            del holders[thing]
            facts.append(f"{person} {random.choice(_DROPS)} the {thing}.")
        elif handles and here and thing not in holders and trails.get(thing, [here])[-1] == here:
            holders[thing] = person
            trails.setdefault(thing, [here])
            facts.append(f"{person} {random.choice(_TAKES)} the {thing}.")
        else:
            rooms[person] = random.choice([room for room in ROOMS if room != here])
            for carried in (x for x, holder in holders.items() if holder == person):
                trails[carried].append(rooms[person])
            facts.append(f"{person} {random.choice(_MOVES)} the {rooms[person]}.")
    return facts, rooms, trails


def invented_puzzles(tasks: Sequence[StoryTask], count: int, seed: int = 0) -> list[Puzzle]:
    draws = [(x, Random(f"{seed} {x} {i}")) for x in dict.fromkeys(tasks) for i in range(count)]
    return [_puzzle(x, invent_story(x, random), set(ROOMS), random) for x, random in draws]


def file_puzzles(paths: Sequence[Path], count: int, seed: int, note: Note) -> list[Puzzle]:
    """Up to `count` of each file's questions. `qa2_two-supporting-facts_test.txt` is task `qa2`."""
    puzzles: list[Puzzle] = []
    for path in paths:
        numbered = re.match(r"qa\d+", path.name)
        task = numbered[0] if numbered else re.sub(r"\W", "_", path.name.partition(".")[0])
        if any(puzzle.question.task == task for puzzle in puzzles):
            raise DataError.at(path, None, f"another file is also task {task}. Give only one.")
        stories, random = read_stories(path, note), Random(f"{seed} {task}")
        labels = {word for story in stories for word in words(story.answer)}
        random.shuffle(stories)
        puzzles += [_puzzle(task, story, labels, random) for story in stories[:count]]
    return puzzles


def _puzzle(task: str, story: Story, labels: set[str], random: Random) -> Puzzle:
    expected = set(words(story.answer))
    distractors = labels - expected - set(words(story.question))

    def score(reply: str) -> float:
        """The first sentence must name the answer, and no other answer of the task."""
        said = set(words(_END.split(reply.lstrip())[0]))
        return float(expected <= said and not said & distractors)

    def stop(reply: str) -> bool:
        return bool(_END.search(reply.lstrip()))

    text, room = f"Question: {story.question}", f"{story.question} {story.answer}"
    question = Question(task, text, "Answer:", (story.answer,), score, stop, room)
    depths = sorted(random.random() for _ in story.facts)
    return Puzzle(_OPENING, list(zip(depths, story.facts, strict=True)), question, random.random())
