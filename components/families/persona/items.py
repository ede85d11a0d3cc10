"""A persona's test items, and the file in which stages hand them on."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypeVar

from retentia.components.data.edits import load_materials, save_records
from retentia.components.data.matching import words
from retentia.components.data.messages import DataError, Note, quoted
from retentia.components.data.questions import read_questions
from retentia.components.data.records import Record
from retentia.components.data.text import read_text
from retentia.components.families.persona.choices import Choice, read_choices
from retentia.components.models.chat import Chat

FILE = "persona-items.json"
FORMAT = 1

_SPEAKER = re.compile(r"(?im)^[^\S\n]*(user|assistant):")

Item = TypeVar("Item")


@dataclass(frozen=True)
class Items:
    """They are only ever asked, never trained on."""

    choices: tuple[Choice, ...] = ()
    questions: tuple[str, ...] = ()  # open ones, whose replies are judged

    def asked(self) -> list[str]:
        """Every question, without any list of options."""
        return [*(choice.spelled_out().question for choice in self.choices), *self.questions]

    def shown_by(self, persona: Chat) -> list[str]:
        """The questions that the persona's own examples answer."""
        examples = {words(question) for question in persona.turns[0::2]}
        return [question for question in self.asked() if words(question) in examples]


def as_chat(text: str, example_turns: bool = True) -> Chat:
    """With `example_turns`, lines that begin with `User:` and `Assistant:` open turns.

    A small model ignores example exchanges inside a system prompt, and follows them as turns.
    """
    if not example_turns:
        return Chat.from_turns([], text.strip())
    speakers = list(_SPEAKER.finditer(text))
    system, *turns = (piece.strip() for piece in _SPEAKER.split(text)[::2])
    for number, (speaker, turn) in enumerate(zip(speakers, turns, strict=True)):
        is_last = number == len(turns) - 1
        is_user = speaker[1].lower() == "user"
        if is_user == bool(number % 2) or not turn or (is_last and is_user):
            line = text.count("\n", 0, speaker.start()) + 1
            raise ValueError(
                f"line {line}: an example is a 'User:' turn and then an 'Assistant:' turn, "
                "neither of them empty. Complete it, or set `example_turns: false`."
            )
    return Chat.from_turns(turns, system or None)


def read_persona(path: Path, note: Note, example_turns: bool) -> str:
    """The system prompt, whose example exchanges are checked."""
    text = read_text(path, note)
    try:
        persona = as_chat(text, example_turns)
    except ValueError as error:
        raise DataError(f"{path}, {error}") from None
    if persona.turns and len(paragraphs := re.split(r"\n\s*\n", persona.turns[-1])) > 1:
        note(
            f"{path}: {quoted(paragraphs[-1])} is read as part of the last example's reply. If it "
            "is an instruction, move it above the examples."
        )
    return text.strip()


def read_items(
    choices: Path | None,
    questions: Path | None,
    note: Note,
    *,
    count: int | None = None,
    offset: int = 0,
    columns: Mapping[str, str] | None = None,
) -> Items:
    """`count` items of each file, after its first `offset`."""

    def selected(path: Path, found: list[Item]) -> tuple[Item, ...]:
        if (last := offset + (count or 1)) > len(found):
            problem = f"it has {len(found)} items, so no item {last}. Lower `count` or `offset`."
            raise DataError.at(path, None, problem)
        return tuple(found[offset:][:count])

    return Items(
        selected(choices, read_choices(choices, note, columns)) if choices else (),
        selected(questions, read_questions(questions, note)) if questions else (),
    )


def save_persona(prompt: str, example_turns: bool, items: Items, folder: Path) -> None:
    # The file's name is not in the stage's key, so the title cannot come from it.
    save_records([Record.material("persona", "Persona", prompt)], folder)
    stored = {"format": FORMAT, "example_turns": example_turns, **asdict(items)}
    text = json.dumps(stored, ensure_ascii=False, indent=1)
    (folder / FILE).write_text(text + "\n", encoding="utf-8")


def load_persona(folder: Path) -> tuple[Chat, Items]:
    """The persona and its items, from the output of `data.persona`."""
    [material] = load_materials("persona", folder)
    stored = json.loads((folder / FILE).read_text(encoding="utf-8"))
    if stored["format"] > FORMAT:
        raise ValueError(
            f"{folder} holds persona items in format {stored['format']}, and this Retentia reads "
            f"formats up to {FORMAT}. Upgrade Retentia."
        )
    choices = (Choice(x["question"], x["matching"], tuple(x["others"])) for x in stored["choices"])
    persona = as_chat(material.text, stored["example_turns"])
    return persona, Items(tuple(choices), tuple(stored["questions"]))
