"""Which tokens of a corpus make up each batch.

Row i of every batch comes from the i-th of as many equal stretches of the corpus, its lane. A
worker computes neighbouring rows, and so reads only the shards of its own lanes.
"""

from collections.abc import Iterator, Sequence

import numpy
import torch
from torch import Tensor

from retentia.components.corpus.tokens import Corpus


class Sequences:
    """Each is `length` + 1 tokens: the inputs, and shifted by one their targets."""

    def __init__(self, corpus: Corpus, length: int, lanes: int, seed: int) -> None:
        self.corpus, self.length, self.lanes, self.seed = corpus, length, lanes, seed
        self.tokens = corpus.count("train")
        self.windows = (self.tokens - 1) // length
        self._orders: dict[int, tuple[int, numpy.ndarray]] = {}  # by lane: an epoch and its starts
        if not self.windows:
            raise ValueError(
                f"The corpus has {self.tokens} training tokens, and one sequence takes "
                f"{length + 1}. Give more text, or lower `length`."
            )
        if corpus.count("validation") < 2:
            raise ValueError("The corpus has no held-out text. Raise its `validation`.")

    def training(self, step: int, rows: Sequence[int]) -> Tensor:
        """[rows, length + 1]. A lane's windows come once in each epoch, shuffled and shifted."""
        return self._read("train", [self._start(step, lane) for lane in rows], self.length)

    def held_out(self, tokens: int, rows: int) -> Iterator[Tensor]:
        """Batches of about so many tokens in all, spread evenly over the held-out text."""
        available = self.corpus.count("validation") - 1
        length = min(self.length, available)
        windows = available // length
        count = min(windows, -(-tokens // length))
        starts = [index * windows // count * length for index in range(count)]
        for first in range(0, count, rows):
            yield self._read("validation", starts[first : first + rows], length)

    def _start(self, step: int, lane: int) -> int:
        first = lane * self.windows // self.lanes
        count = max(1, (lane + 1) * self.windows // self.lanes - first)
        epoch, place = divmod(step, count)
        if self._orders.get(lane, (None,))[0] != epoch:
            draws = numpy.random.default_rng([self.seed, lane, epoch])
            shift = draws.integers(self.length) if epoch else 0
            starts = (first + draws.permutation(count)) * self.length + shift
            self._orders[lane] = epoch, starts.clip(max=self.tokens - 1 - self.length)
        return int(self._orders[lane][1][place])

    def _read(self, split: str, starts: Sequence[int], length: int) -> Tensor:
        return torch.from_numpy(
            numpy.stack([self.corpus.read(split, x, length + 1) for x in starts])
        )
