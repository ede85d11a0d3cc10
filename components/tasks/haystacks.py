"""Needles and bAbI stories in filler, tested beyond the training length. No torch is imported."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from retentia.components.long_context.reasoning import STORY_WORDS, StoryTask, invent_story
from retentia.components.tasks.interface import Example, Task

_STRETCHES = {"length_1x": 1, "length_2x": 2, "length_4x": 4}
_FILLER = [f"f{index}" for index in range(16)]


@dataclass(frozen=True)
class _Haystack(Task):
    tests = tuple(_STRETCHES)
    test_count = 500

    length: int = 64

    def _hide(
        self, parts: Sequence[Sequence[str]], ending: int, random: Random, split: str
    ) -> list[str]:
        """The `parts` in their order among filler, with room for so many words after them."""
        room = self.length * _STRETCHES.get(split, 1) - sum(map(len, parts)) - ending
        text = random.choices(_FILLER, k=room)
        places = sorted(random.choices(range(room + 1), k=len(parts)))
        for place, part in reversed([*zip(places, parts, strict=True)]):
            text[place:place] = part
        return text


@dataclass(frozen=True)
class Needle(_Haystack):
    """Pairs of a key and a value lie in filler, and all keys are asked at its end.

    It logs `length_1x`, `length_2x` and `length_4x`, on examples with ever more filler.

    Args:
        length: The words in a training example.
        needles: The pairs in an example.
        keys: How many keys there are, and how many values.
    """

    needles: int = 4
    keys: int = 16

    def __post_init__(self) -> None:
        if not 1 <= self.needles <= min(self.keys, self.length // 3):
            raise ValueError("`needles` must be from 1 to `keys`, and at most a third of `length`.")

    def words(self) -> list[str]:
        return [*_FILLER, *(f"{kind}{index}" for kind in "kv" for index in range(self.keys))]

    def draw(self, random: Random, split: str) -> Example:
        keys = random.sample(range(self.keys), self.needles)
        pairs = [(f"k{key}", f"v{random.randrange(self.keys)}") for key in keys]
        text = self._hide(pairs, self.needles, random, split)
        asked, answers = zip(*random.sample(pairs, len(pairs)), strict=True)
        return Example([*text, *asked], [*[None] * len(text), *answers])


@dataclass(frozen=True)
class Babi(_Haystack):
    """An invented bAbI story lies in filler, as in BABILong, and its question comes last.

    It logs `length_1x`, `length_2x` and `length_4x`, on examples with ever more filler.

    Args:
        length: The words in a training example. Stories that it cannot hold are not drawn.
        story: Whether the answer takes one, two or three facts.
    """

    story: StoryTask = "qa1"

    def __post_init__(self) -> None:
        if self.length < (least := 32 * int(self.story[-1])):
            raise ValueError(f"`length` must be {least} or more for {self.story}.")

    def words(self) -> list[str]:
        return [*_FILLER, *STORY_WORDS]

    def draw(self, random: Random, split: str) -> Example:
        while True:
            story = invent_story(self.story, random)
            *facts, question = (re.findall(r"\w+|\S", x) for x in (*story.facts, story.question))
            if sum(map(len, facts)) + len(question) <= self.length:
                break
        text = [*self._hide(facts, len(question), random, split), *question]
        return Example(text, [*[None] * (len(text) - 1), story.answer])
