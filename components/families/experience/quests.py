"""TextWorld (arXiv 1806.11532): generated quests, compiled and played in its interpreter."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from retentia.components.families.experience.interface import Feedback, Split, require_extra

_GAME = "game.z8"
_WON, _LOST = "*** The End ***", "*** You lost! ***"  # how TextWorld itself tells the outcome
_UNKNOWN = "That's not a verb I recognise."
# These read or write files, or halt the interpreter, to which a backslash is an escape too.
# It reads nine letters of a word.
_REFUSED = re.compile(
    r"(?<![\w-])(save|restore|restart|script|transcrip\w*|quit|q|undo)(?![\w-])|\\|[^ -~]",
    re.IGNORECASE,
)
_COMMANDS = (
    "open X, close X, take X, take X from Y, drop X, put X on Y, insert X into Y, "
    "unlock X with Y, lock X with Y, eat X"
)


@dataclass(frozen=True)
class TextWorld:
    """The games of `tw-make custom`.

    Args:
        quest_lengths: How many actions a quest takes. Tasks cycle through these.
        theme: `basic` writes short sentences about numbered things, and `house` long ones.
        goal_only: The objective names only the quest's last action.
    """

    rooms: int = 1
    objects: int = 3
    quest_lengths: tuple[int, ...] = (1, 2, 3)
    theme: Literal["basic", "house"] = "basic"
    goal_only: bool = False

    def __post_init__(self) -> None:
        require_extra("textworld")
        if min(self.rooms, self.objects, min(self.quest_lengths, default=0)) < 1:
            raise ValueError("rooms, objects and each of quest_lengths must be 1 or more")

    @property
    def instructions(self) -> str:
        moves = ", go north, go south, go east, go west" if self.rooms > 1 else ""
        return f"Play this text game, one command at a time. Commands: {_COMMANDS}{moves}."

    @property
    def turns(self) -> int:
        return max(self.quest_lengths) + 2

    def build(self, split: Split, number: int, folder: Path) -> list[str]:
        from textworld.generator import GameOptions, KnowledgeBase, compile_game, make_game
        from textworld.generator.chaining import QuestGenerationError

        options = GameOptions()
        options.kb = KnowledgeBase.default()  # parsed once, not for each game
        options.seeds = 2 * number + (split == "test")
        options.nb_rooms, options.nb_objects = self.rooms, self.objects
        options.quest_length = self.quest_lengths[number % len(self.quest_lengths)]
        options.grammar.theme, options.grammar.only_last_action = self.theme, self.goal_only
        options.grammar.allowed_variables_numbering = True  # where a theme runs out of names
        try:
            game = make_game(options)
        except QuestGenerationError:
            raise ValueError(
                f"TextWorld finds no quest of {options.quest_length} actions in {self.rooms} "
                "rooms. Lower quest_lengths, or raise rooms."
            ) from None
        with TemporaryDirectory() as scratch:
            options.path = str(Path(scratch, _GAME))
            # Without its JSON file, a game starts twenty times as fast.
            shutil.move(compile_game(game, options), folder / _GAME)
        return list(game.walkthrough)

    def start(self, folder: Path) -> "_Quest":
        return _Quest(folder / _GAME)


class _Quest:
    def __init__(self, game: Path) -> None:
        import textworld

        self._game = textworld.start(str(game))
        self._game.reset()
        self.opening = "\n".join(self.step(x).observation for x in ("look", "inventory", "goal"))

    def step(self, action: str) -> Feedback:
        if _REFUSED.search(action):
            return Feedback(_UNKNOWN)
        text = self._game.step(action)[0].feedback
        won, lost = _WON in text, _LOST in text
        # The score, the closing menu and the status line follow what happened.
        happened = re.split(r"\n>|Your score has just|\*\*\* ", text)[0]
        said = " ".join(re.sub(r"-= .* =-", "", happened).split())
        return Feedback(said + " You won!" * won + " You lost." * lost, won or lost, won)

    def close(self) -> None:
        self._game.close()
