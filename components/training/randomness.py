"""The global random generators: their state, and a stream of its own for a data loader."""

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy
import torch

State = tuple[Any, Any, torch.Tensor]  # Python's, NumPy's and torch's on the CPU


def random_state() -> State:
    return random.getstate(), numpy.random.get_state(), torch.get_rng_state()


def set_random_state(state: State) -> None:
    random.setstate(state[0])
    numpy.random.set_state(state[1])
    torch.set_rng_state(state[2])


class SeededLoader:
    """A loader whose shuffling and augmentation depend on `seed`, and not on what the model draws.

    So every worker sees the same batches, and a later attempt can see them again.
    """

    def __init__(self, loader: Iterable[Any], seed: int) -> None:
        self._loader = loader
        self._state: State = (
            random.Random(seed).getstate(),
            numpy.random.RandomState(seed % 2**32).get_state(),
            torch.Generator().manual_seed(seed).get_state(),
        )

    def __iter__(self) -> Iterator[Any]:
        with self._drawing():
            batches = iter(self._loader)
        while True:
            with self._drawing():
                try:
                    batch = next(batches)
                except StopIteration:
                    return
            yield batch

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]  # Lightning expects the TypeError

    def __getattr__(self, name: str) -> Any:
        # A loader's own saved position would be a batch ahead, since Lightning fetches first.
        if name.startswith("_") or name in ("state_dict", "load_state_dict"):
            raise AttributeError(name)
        return getattr(self._loader, name)

    @contextmanager
    def _drawing(self) -> Iterator[None]:
        outer = random_state()
        set_random_state(self._state)
        try:
            yield
        finally:
            self._state = random_state()
            set_random_state(outer)
