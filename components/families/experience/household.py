"""ALFWorld (arXiv 2010.03768): household tasks, from the game files of `alfworld-download`."""

import json
import random
import re
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from retentia.components.data.messages import DataError
from retentia.components.families.experience.interface import Feedback, Split, require_extra

_GAME = "game.tw-pddl"
_UNSUPPORTED = ("movable", "Sliced")  # ALFWorld leaves out tasks with these in their folder's name
_PLACING = re.compile(r"put (.+) in/on (.+)")


@dataclass(frozen=True)
class AlfWorld:
    """Each split's solvable games are taken in a fixed random order, which mixes kinds of task.

    Args:
        files: The folder `json_2.1.1`, which holds `train`, `valid_seen` and `valid_unseen`.
    """

    files: Path
    test_split: Literal["valid_unseen", "valid_seen"] = "valid_unseen"
    turns: int = 50

    def __post_init__(self) -> None:
        require_extra("alfworld")
        for name in ("train", self.test_split):
            if not (self.files / name).is_dir():
                raise ValueError(
                    f"{self.files} has no folder '{name}'. Set `files` to the folder json_2.1.1 "
                    "that `alfworld-download` writes"
                )

    @property
    def instructions(self) -> str:
        return (
            "Solve this household task, one command at a time. Commands: go to Y, open Y, "
            "close Y, take X from Y, move X to Y, use X, heat X with Y, cool X with Y, "
            "clean X with Y, examine X, inventory, look."
        )

    @cached_property
    def _games(self) -> dict[str, list[Path]]:
        games = {}
        for split, name in (("train", "train"), ("test", self.test_split)):
            found = sorted(x.relative_to(self.files) for x in (self.files / name).rglob(_GAME))
            supported = [x for x in found if not any(word in str(x) for word in _UNSUPPORTED)]
            games[split] = [x for x in supported if _read(self.files / x).get("solvable")]
            random.Random(0).shuffle(games[split])
        return games

    def build(self, split: Split, number: int, folder: Path) -> list[str]:
        games = self._games[split]
        if number >= len(games):
            raise ValueError(
                f"{self.files} holds {len(games)} solvable {split} games, and game {number + 1} "
                "was asked for. Ask data.experience for fewer tasks."
            )
        shutil.copyfile(self.files / games[number], folder / _GAME)
        return list(_read(folder / _GAME).get("walkthrough") or ())

    def start(self, folder: Path) -> "_Chore":
        return _Chore(folder / _GAME)


def _read(game: Path) -> dict:
    try:
        return dict(json.loads(game.read_bytes()))
    except (ValueError, TypeError) as error:
        raise DataError.at(game, None, "this is no ALFWorld game. Download it again.") from error


class _Chore:
    def __init__(self, game: Path) -> None:
        import textworld
        from alfworld.agents.environment.alfred_tw_env import AlfredDemangler

        wanted = textworld.EnvInfos(won=True, admissible_commands=True)
        self._game = textworld.start(str(game), wanted, wrappers=[AlfredDemangler()])
        self._state = self._game.reset()
        paragraphs = self._state.feedback.split("\n\n")
        self.opening = "\n".join(x for x in paragraphs if not x.startswith("-= Welcome"))

    def step(self, action: str) -> Feedback:
        self._state, _, done = self._game.step(self._as_the_game_says(action))
        return Feedback(self._state.feedback, bool(done), bool(self._state["won"]))

    def _as_the_game_says(self, action: str) -> str:
        """Older games and ReAct's logs say `put X in/on Y`, and newer games `move X to Y`."""
        forms = (
            _PLACING.sub(r"move \1 to \2", action),
            re.sub(r"move (.+) to (.+)", r"put \1 in/on \2", action),
        )
        return next((x for x in forms if x in self._state["admissible_commands"]), action)

    def close(self) -> None:
        self._game.close()
