"""What an environment gives, and the built-in ones. Any dataclass with its members is one."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, Protocol

Split = Literal["train", "test"]


@dataclass(frozen=True)
class Feedback:
    observation: str
    done: bool = False
    won: bool = False  # ends the episode too


class Episode(Protocol):
    """One attempt at one task. Many are open at a time, so they must share no state."""

    @property
    def opening(self) -> str:
        """The task and the first observation."""

    def step(self, action: str) -> Feedback:
        """`action` is one line of whatever the model wrote. Answer nonsense; do not raise."""

    def close(self) -> None: ...


class Environment(Protocol):
    """Its fields are its options. One that reads data gets the path in a field named `files`."""

    @property
    def instructions(self) -> str:
        """The rules and the forms of action, which the model reads under every condition."""

    @property
    def turns(self) -> int:
        """The most actions in an episode."""

    def build(self, split: Split, number: int, folder: Path) -> Sequence[str]:
        """Write a task into the empty `folder`, and return actions that solve it, if any are known.

        The same split and number, which counts from 0, must always give the same task.
        """

    def start(self, folder: Path) -> Episode:
        """Begin the task in a copy of what `build` wrote. Do not write into it."""


_PACKAGE = "retentia.components.families.experience"

# Only the selected one's code enters a stage's key.
ENVIRONMENTS = {
    "textworld": f"{_PACKAGE}.quests:TextWorld",
    "alfworld": f"{_PACKAGE}.household:AlfWorld",
    "shop": f"{_PACKAGE}.shop:Shop",
}


def require_extra(name: str) -> None:
    """The environment, its package and its extra share `name`. Nothing is imported."""
    if find_spec(name) is None:
        raise ValueError(
            f"the package {name} is not installed. Install it with "
            f"`pip install 'retentia[{name}]'`, or choose the environment 'shop', which needs none"
        )
