"""The synthetic tasks by name."""

from retentia.components.naming import Chosen, Entry, Table
from retentia.components.tasks.interface import Task


def _task(name: str) -> Entry:
    """A task imports no torch, so it is its own settings class."""
    return Entry(*[f"retentia.components.tasks.{name}"] * 2)


TASKS = Table(
    "task",
    {
        "parity": _task("language:Parity"),
        "aa": _task("language:AA"),
        "abab": _task("language:ABAB"),
        "anbn": _task("language:AnBn"),
        "anbncn": _task("language:AnBnCn"),
        "shuffle2": _task("language:Shuffle2"),
        "recall": _task("mad:Recall"),
        "noisy-recall": _task("mad:NoisyRecall"),
        "fuzzy-recall": _task("mad:FuzzyRecall"),
        "selective-copy": _task("mad:SelectiveCopy"),
        "compression": _task("mad:Compression"),
        "memorisation": _task("mad:Memorisation"),
        "needle": _task("haystacks:Needle"),
        "babi": _task("haystacks:Babi"),
    },
)


def build_task(chosen: Chosen) -> Task:
    task: Task = TASKS.settings(chosen) or TASKS.find(chosen.name, Task)(**chosen.options)
    return task
