"""The tasks of MAD (Poli et al. 2024, arXiv 2403.17844). No torch is imported."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random

from retentia.components.tasks.interface import TRAIN, Example, Task

_Run = tuple[str, ...]
_BLANK = "_"


@dataclass(frozen=True)
class Recall(Task):
    """In-context recall of pairs, which are mapped anew in every sequence.

    Args:
        vocabulary: The number of words: the noise words, and of the rest half keys and half values.
        length: The words in an example.
        noise_words: How many of the words are noise.
        noise: The share of pairs that are noise.
    """

    vocabulary: int = 16
    length: int = 128
    noise_words: int = 0
    noise: float = 0.0

    def __post_init__(self) -> None:
        _check_least(self, noise_words=int(self.noise > 0), vocabulary=self.noise_words + 2)
        if self.length < 4 or self.length % 2:
            raise ValueError(f"`length` must be even and 4 or more, not {self.length}.")
        if not 0 <= self.noise < 1:
            raise ValueError(f"`noise` must be from 0 to below 1, not {self.noise}.")

    def words(self) -> list[str]:
        return [word for kind in self._kinds for word in kind]

    def draw(self, random: Random, split: str) -> Example:
        keys, values, noise = self._kinds
        pairs = self.length // 2 - 1  # and a last one, whose key has been seen
        certain = random.randrange(pairs)
        seen: dict[str, str] = {}
        string: list[str] = []
        asked: list[bool] = []
        for index in range(pairs + 1):
            if index not in (certain, pairs) and random.random() < self.noise:
                string += random.choices(noise, k=2)
                asked += [False, False]
                continue
            key = random.choice(keys if index < pairs else list(seen))
            asked += [False, key in seen]
            string += [key, seen.get(key) or seen.setdefault(key, random.choice(values))]
        return _next_words(string, asked, split)

    @cached_property
    def _kinds(self) -> tuple[list[str], list[str], list[str]]:
        return *_keys_and_values(self.vocabulary - self.noise_words), _numbered(
            "n", self.noise_words
        )


@dataclass(frozen=True)
class NoisyRecall(Recall):
    """Recall amid noise."""

    vocabulary: int = 32
    noise_words: int = 16
    noise: float = 0.2


@dataclass(frozen=True)
class FuzzyRecall(Task):
    """Recall with keys and values of several words.

    Args:
        vocabulary: The number of words: a blank, and of the rest half for keys and half for values.
        length: The words in an example.
        span: The most words in a key or value. Outside training every key has so many.
    """

    vocabulary: int = 16
    length: int = 128
    span: int = 3

    def __post_init__(self) -> None:
        _check_least(self, span=1, vocabulary=2 * self.span + 1, length=4 * self.span)

    def words(self) -> list[str]:
        return [*self._kinds[0], *self._kinds[1], _BLANK]

    def draw(self, random: Random, split: str) -> Example:
        keys, values = self._kinds
        meanings: dict[_Run, _Run] = {}

        def pair() -> tuple[_Run, _Run]:
            size = random.randint(1, self.span) if split == TRAIN else self.span
            key = tuple(random.sample(keys, size))
            if key not in meanings:
                meanings[key] = tuple(random.sample(values, random.randint(1, self.span)))
            return key, meanings[key]

        probe, pairs = pair(), []
        room = self.length + 1 - 2 * sum(map(len, probe))
        while (size := sum(map(len, drawn := pair()))) <= room:
            pairs.append(drawn)
            room -= size
        pairs.insert(random.randint(0, len(pairs)), probe)
        string, asked, seen = [_BLANK] * room, [False] * room, set()
        for key, value in [*pairs, probe]:
            string += key + value
            asked += [False] * len(key) + [key in seen] * len(value)
            seen.add(key)
        return _next_words(string, asked, split)

    @cached_property
    def _kinds(self) -> tuple[list[str], list[str]]:
        return _keys_and_values(self.vocabulary - 1)


@dataclass(frozen=True)
class SelectiveCopy(Task):
    """Repeat the words among the blanks, in order, after a marker.

    Args:
        vocabulary: The number of words, the blank and the marker included.
        length: The words in an example, the marker and the answer's positions included.
        copied: How many words are to be copied.
    """

    vocabulary: int = 16
    length: int = 256
    copied: int = 16

    def __post_init__(self) -> None:
        _check_least(self, vocabulary=3, copied=1, length=2 * self.copied + 1)

    def words(self) -> list[str]:
        return [*_numbered("t", self.vocabulary - 2), _BLANK, "copy"]

    def draw(self, random: Random, split: str) -> Example:
        chosen = random.choices(self.words()[:-2], k=self.copied)
        field = [_BLANK] * (self.length - self.copied - 1)
        places = sorted(random.sample(range(len(field)), self.copied))
        for place, word in zip(places, chosen, strict=True):
            field[place] = word
        unasked = [None] * (len(field) + 1)
        return Example([*field, "copy", *[_BLANK] * self.copied], [*unasked, *chosen])


@dataclass(frozen=True)
class Compression(Task):
    """Decode every word from the last position's vector.

    Args:
        vocabulary: The number of words, the closing marker included.
        length: The words in an example.
    """

    vocabulary: int = 16
    length: int = 32

    decoded = True

    def __post_init__(self) -> None:
        _check_least(self, vocabulary=2, length=2)

    def words(self) -> list[str]:
        return [*_numbered("t", self.vocabulary - 1), "compress"]

    def draw(self, random: Random, split: str) -> Example:
        *plain, marker = self.words()
        string = [*random.choices(plain, k=self.length - 1), marker]
        return Example(string, string)


@dataclass(frozen=True)
class Memorisation(Task):
    """Give each key's value in one fixed map, which no input shows.

    Args:
        vocabulary: The number of words: the marker, and of the rest half keys and half values.
        length: The words in an example.
    """

    vocabulary: int = 256
    length: int = 32

    train_count = 256

    def __post_init__(self) -> None:
        _check_least(self, vocabulary=3)
        if self.length < 2 or self.length % 2:
            raise ValueError(f"`length` must be even and 2 or more, not {self.length}.")

    def words(self) -> list[str]:
        keys, values = _keys_and_values(self.vocabulary - 1)
        return [*keys, *values, "?"]

    def draw(self, random: Random, split: str) -> Example:
        facts = random.choices(self._facts, k=self.length // 2)
        return Example(
            [word for key, _ in facts for word in (key, "?")],
            [word for _, value in facts for word in (None, value)],
        )

    @cached_property
    def _facts(self) -> list[tuple[str, str]]:
        """The same for every seed, so that a model can be tested on sets of another."""
        keys, values = _keys_and_values(self.vocabulary - 1)
        return list(zip(keys, Random(0).sample(values, len(keys)), strict=True))


def _keys_and_values(count: int) -> tuple[list[str], list[str]]:
    return _numbered("k", count // 2), _numbered("v", count - count // 2)


def _next_words(string: Sequence[str], asked: Sequence[bool], split: str) -> Example:
    """Training predicts every next word, and a test only those that are asked."""
    labels = [
        x if scored or split == TRAIN else None for x, scored in zip(string, asked, strict=True)
    ]
    return Example(string[:-1], labels[1:])


def _numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{index}" for index in range(count)]


def _check_least(task: Task, **least: int) -> None:
    for name, bound in least.items():
        if (value := getattr(task, name)) < bound:
            raise ValueError(f"`{name}` must be {bound} or more, not {value}.")
