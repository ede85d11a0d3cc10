"""Formal languages (Bhattamishra et al. 2020; Irie et al. 2023). No torch is imported."""

from dataclasses import dataclass
from itertools import accumulate
from random import Random
from typing import ClassVar

from retentia.components.tasks.interface import Example, Task


@dataclass(frozen=True)
class Language(Task):
    """A subclass draws a member of a given size, and labels each of its prefixes.

    Args:
        bin0: The least and greatest size of a string in the first test set, and in training.
        bin1: The same for the second test set.
    """

    bin0: tuple[int, int] = (2, 50)
    bin1: tuple[int, int] = (51, 100)

    tests = ("bin0", "bin1")
    train_count = 10_000
    test_count = 2_000
    whole = True
    period: ClassVar[int] = 1  # every size is a multiple of it

    def __post_init__(self) -> None:
        for name in self.tests:
            least, greatest = getattr(self, name)
            if least < 1 or not self._sizes(name):
                multiple = f" and hold a multiple of {self.period}" if self.period > 1 else ""
                raise ValueError(
                    f"`{name}` must be [least, greatest], start at 1 or more{multiple}, "
                    f"not [{least}, {greatest}]."
                )

    def member(self, random: Random, size: int) -> Example:
        raise NotImplementedError

    def draw(self, random: Random, split: str) -> Example:
        return self.member(random, random.choice(self._sizes(split)))

    def _sizes(self, split: str) -> range:
        least, greatest = self.bin1 if split == "bin1" else self.bin0
        return range(least + -least % self.period, greatest + 1, self.period)


class Parity(Language):
    """Bit strings with an even count of 1s. The label says whether the prefix is one."""

    def words(self) -> list[str]:
        return ["0", "1", "yes", "no"]

    def member(self, random: Random, size: int) -> Example:
        bits = random.choices((0, 1), k=size - 1)
        bits.append(sum(bits) % 2)
        labels = ["no" if ones % 2 else "yes" for ones in accumulate(bits)]
        return Example([str(bit) for bit in bits], labels)


class AA(Language):
    """(aa)*. The label says whether the prefix is a member."""

    motif = "aa"
    period = len(motif)

    def words(self) -> list[str]:
        return [*sorted(set(self.motif)), "yes", "no"]

    def member(self, random: Random, size: int) -> Example:
        labels = ["no"] * (self.period - 1) + ["yes"]
        repeats = size // self.period
        return Example(list(self.motif) * repeats, labels * repeats)


class ABAB(AA):
    """(abab)*. The label says whether the prefix is a member."""

    motif = "abab"
    period = len(motif)


class AnBn(Language):
    """a^n b^n, whose size is n. The label says what may follow."""

    letters = "ab"

    def words(self) -> list[str]:
        return [*self.letters, "a|b", "end"]

    def member(self, random: Random, size: int) -> Example:
        string = [letter for letter in self.letters for _ in range(size)]
        return Example(string, ["a|b"] * size + string[size + 1 :] + ["end"])


class AnBnCn(AnBn):
    """a^n b^n c^n, whose size is n. The label says what may follow."""

    letters = "abc"


_MOVES = {"(": (0, 1), ")": (0, -1), "[": (1, 1), "]": (1, -1)}  # which depth, and its change
_LABELS = ("neither", "round", "square", "both")


class Shuffle2(Language):
    """Two kinds of bracket, each balanced on its own. The label says which are open."""

    period = 2

    def words(self) -> list[str]:
        return [*_MOVES, *_LABELS]

    def member(self, random: Random, size: int) -> Example:
        """Each bracket is drawn evenly from those after which the string can still be closed."""
        depths, string, labels = [0, 0], [], []
        for left in range(size, 0, -1):
            allowed = [
                bracket
                for bracket, (kind, change) in _MOVES.items()
                if depths[kind] + change >= 0 and sum(depths) + change < left
            ]
            string.append(random.choice(allowed))
            kind, change = _MOVES[string[-1]]
            depths[kind] += change
            labels.append(_LABELS[(depths[0] > 0) + 2 * (depths[1] > 0)])
        return Example(string, labels)
