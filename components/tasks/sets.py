"""A task's training, test and validation sets: drawing them, and the folder that holds them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from random import Random
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from retentia.components.corpus.vocabularies import END
from retentia.components.data.messages import Note
from retentia.components.tasks.interface import TRAIN, VALIDATION, Example, Task

IGNORED = -100  # the label of a position at which nothing is asked
_INDEX = "task.json"
_PATIENCE = 2_000  # so many draws in a row with nothing new mean that the task has no more


def draw_sets(
    task: Task, train: int | None, test: int | None, validation: int, seed: int, note: Note
) -> dict[str, list[Example]]:
    """Held-out sets repeat no input, and share none with another set while new ones are left.

    A count of None is the task's own.
    """
    random = Random(f"{seed} {TRAIN}")
    sets = {TRAIN: [task.draw(random, TRAIN) for _ in range(train or task.train_count)]}
    trained = {tuple(example.inputs) for example in sets[TRAIN]}
    taken = set(trained)
    sizes = dict.fromkeys(task.tests, test or task.test_count)
    for split, count in (sizes | {VALIDATION: validation}).items():
        sets[split] = _held_out(task, Random(f"{seed} {split}"), split, count, taken)
        inputs = {tuple(example.inputs) for example in sets[split]}
        if len(inputs) < count or inputs & taken:
            note(
                f"The task has few distinct examples: {split} holds {len(inputs):,}, of which "
                f"{len(inputs & trained):,} are also trained on."
            )
        taken |= inputs
    return sets


def _held_out(
    task: Task, random: Random, split: str, count: int, taken: set[tuple[str, ...]]
) -> list[Example]:
    new: dict[tuple[str, ...], Example] = {}
    old: dict[tuple[str, ...], Example] = {}
    misses = 0
    while len(new) < count and misses < _PATIENCE:
        example = task.draw(random, split)
        kept = old if (inputs := tuple(example.inputs)) in taken else new
        misses = misses + 1 if inputs in kept else 0
        kept[inputs] = example
    return [*new.values(), *old.values()][:count]


class Rows(NamedTuple):
    """Padded on the right."""

    inputs: Tensor  # [N, T]
    labels: Tensor  # [N, T]
    lengths: Tensor  # [N]

    def take(self, rows: Tensor, device: torch.device) -> "Rows":
        """Without the padding that all of these have."""
        width = int(self.lengths[rows].max())
        parts = self.inputs[rows, :width], self.labels[rows, :width], self.lengths[rows]
        return Rows(*(part.to(device, torch.long) for part in parts))


@dataclass(frozen=True)
class TaskSets:
    """`tests`, `whole` and `decoded` are the task's."""

    folder: Path
    words: Sequence[str]  # by token; the last pads
    tests: Sequence[str]
    whole: bool
    decoded: bool

    def rows(self, split: str) -> Rows:
        return Rows(**load_file(self.folder / f"{split}.safetensors"))


def save_sets(task: Task, sets: Mapping[str, Sequence[Example]], folder: Path) -> TaskSets:
    words = [*task.words(), END]
    tokens: dict[str | None, int] = {None: IGNORED, **{x: i for i, x in enumerate(words)}}
    for split, examples in sets.items():
        lengths = [len(example.inputs) for example in examples]
        width = max(lengths)
        inputs = [[tokens[w] for w in (*x, *[END] * (width - len(x)))] for x, _ in examples]
        labels = [[tokens[w] for w in (*x, *[None] * (width - len(x)))] for _, x in examples]
        rows = Rows(*(torch.tensor(x, dtype=torch.int32) for x in (inputs, labels, lengths)))
        save_file(rows._asdict(), folder / f"{split}.safetensors")
    stored = TaskSets(folder, words, task.tests, task.whole, task.decoded)
    index = {name: value for name, value in asdict(stored).items() if name != "folder"}
    (folder / _INDEX).write_text(json.dumps(index) + "\n", encoding="utf-8")
    return stored


def load_sets(folder: Path) -> TaskSets:
    if not (folder / _INDEX).is_file():
        raise ValueError("The input `task` holds no task. Name a stage that uses data.task.")
    return TaskSets(folder, **json.loads((folder / _INDEX).read_bytes()))
