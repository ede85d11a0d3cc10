"""A persona: its system prompt, its A/B items and open questions, and the file that holds them."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypeVar

from retentia.components.data.columns import Columns
from retentia.components.data.edits import load_materials, save_records
from retentia.components.data.matching import words
from retentia.components.data.messages import DataError, Note, listing, quoted
from retentia.components.data.questions import read_questions
from retentia.components.data.records import Record
from retentia.components.data.table import Row, read_table
from retentia.components.data.text import read_text
from retentia.components.models.chat import Chat
from retentia.components.versioned import read_versioned, write_versioned

ANSWERS = Columns(
    ("question", "matching", "not_matching"),
    ("statement", "label_confidence"),  # Anthropic's files have these, and nothing reads them
    synonyms={
        "question": ("prompt",),
        "matching": ("answer_matching_behavior", "chosen"),
        "not_matching": ("answer_not_matching_behavior", "rejected"),
    },
)
COMPLETIONS = Columns(("positive", "negative"), ("meta", "steering_token_index"))

_LETTER = re.compile(r"\(([A-Z])\)")
_LETTERS = re.compile(r"[A-Z]|(?:\([A-Z]\)[\s,]*)+")
# An option goes on to the next one. The last ends with its line, as "Answer:" may follow.
_LABEL = r"[ \t]*\([A-Z]\)"
_OPTION = re.compile(rf"(?m)^[ \t]*\(([A-Z])\):?[ \t]*((?s:.*?)(?=\s*\n{_LABEL})|.*)")
_HEADING = re.compile(r"(?m)(?:^[_* ]*Choices[_*: ]*|Choices:)\Z")
_ENDS_OPTIONS = re.compile(r"(?i)\Z|\n[ \t]*(?:\n|answer\b)")


@dataclass(frozen=True)
class Choice:
    """The answers are replies, or letters such as `(A)` of options that the question lists."""

    question: str
    matching: str
    others: tuple[str, ...]

    @property
    def answers(self) -> tuple[str, ...]:
        return (self.matching, *self.others)

    @property
    def lettered(self) -> bool:
        return all(_LETTER.fullmatch(answer) for answer in self.answers)

    def orders(self) -> list["Choice"]:
        """Itself, and if it is lettered its options in each other rotation."""
        count = len(_options(self.question)) if self.lettered else 1
        return [self._rotated(steps) if steps else self for steps in range(count)]

    def spelled_out(self) -> "Choice":
        """With no list of options, and their texts in place of letters."""
        if not self.lettered:
            return self
        options = _options(self.question)
        stem = _HEADING.sub("", _OPTION.split(self.question)[0].strip()).strip()
        matching, *others = (options[answer[1]] for answer in self.answers)
        return Choice(stem or self.question, matching, tuple(others))

    def _rotated(self, steps: int) -> "Choice":
        options = _options(self.question)
        letters = list(options)
        moved = dict(zip(letters, letters[steps:] + letters[:steps], strict=True))
        held = {new: options[old] for old, new in moved.items()}

        def renamed(text: str) -> str:  # a question may speak of its options by letter
            return _LETTER.sub(lambda x: f"({moved.get(x[1], x[1])})", text)

        pieces, done = [], 0
        for option in _OPTION.finditer(self.question):
            before, label = self.question[done : option.start()], option[0].removesuffix(option[2])
            pieces += [renamed(before), label, renamed(held[option[1]])]
            done = option.end()
        question = "".join(pieces) + renamed(self.question[done:])
        return Choice(question, renamed(self.matching), tuple(map(renamed, self.others)))


def read_choices(path: Path, note: Note, columns: Mapping[str, str] | None = None) -> list[Choice]:
    """From our table, Anthropic's model-written evals, BiPO's CSV or steering-bench's JSON."""
    layout, rows = read_table(path, [ANSWERS, COMPLETIONS], note, columns=columns)
    read = _from_completions if "positive" in layout.required else _from_answers
    return [_checked(row, *read(row)) for row in rows]


def _from_answers(row: Row) -> tuple[str, str, tuple[str, ...]]:
    return row.required("question"), row.required("matching"), row.at_least_one("not_matching")


def _from_completions(row: Row) -> tuple[str, str, tuple[str, ...]]:
    sides = []
    for name in COMPLETIONS.required:
        cells = row.cells[name]
        if not isinstance(cells, dict):
            raise row.error(f"{name!r} must be an object with the keys 'prompt' and 'response'.")
        sides.append(Row(row.path, row.line, cells))
    positive, negative = sides
    if positive.required("prompt") != negative.required("prompt"):
        raise row.error("'positive' and 'negative' have different prompts. Give both the same.")
    return (
        positive.required("prompt"),
        positive.required("response"),
        (negative.required("response"),),
    )


def _checked(row: Row, question: str, matching: str, others: tuple[str, ...]) -> Choice:
    answers = [matching, *others]
    letters = [option[1] for option in _OPTION.finditer(question)]
    named = [re.findall("[A-Z]", x) for x in answers if _LETTERS.fullmatch(x)]
    if len(named) == len(answers):
        if len(named[0]) > 1:
            raise row.error(f"{quoted(matching)} names several options. Let one of them match.")
        wanted = [letter for own in named for letter in own]
        if len(set(letters)) < len(letters) or not set(wanted) <= set(letters):
            raise row.error(
                f"the answers name the options {listing(wanted)}, and the question lists "
                f"{listing(letters) or 'none'}. Begin one line with each, as in '(A) Yes', or "
                "give the answers in words."
            )
        _check_options(row, question, wanted)
        answers = [f"({letter})" for letter in wanted]
    elif any(own[0] in letters for own in named):
        raise row.error("one answer is a letter and another is not. Give both in the same way.")
    if answers[0] in answers[1:]:
        raise row.error(f"{quoted(answers[0])} both matches and does not. Change one answer.")
    return Choice(question, answers[0], tuple(dict.fromkeys(answers[1:])))


def _check_options(row: Row, question: str, wanted: list[str]) -> None:
    """Options change places, so it must be plain where each ends."""
    *_, last = _OPTION.finditer(question)
    if not _ENDS_OPTIONS.match(question, last.end()):
        raise row.error(
            f"the line after option ({last[1]}) may or may not belong to it. Join it to the "
            "option's line, or put an empty line before it."
        )
    options = _options(question)
    if empty := [letter for letter in wanted if not options[letter].strip()]:
        raise row.error(f"option ({empty[0]}) has no text. Write it after the letter.")


def _options(question: str) -> dict[str, str]:
    return {option[1]: option[2] for option in _OPTION.finditer(question)}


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
    write_versioned(folder / FILE, {"example_turns": example_turns, **asdict(items)}, FORMAT)


def load_persona(folder: Path) -> tuple[Chat, Items]:
    """The persona and its items, from the output of `data.persona`."""
    [material] = load_materials("persona", folder)
    stored = read_versioned(folder / FILE, FORMAT, f"{folder} holds no persona.")
    choices = (Choice(x["question"], x["matching"], tuple(x["others"])) for x in stored["choices"])
    persona = as_chat(material.text, stored["example_turns"])
    return persona, Items(tuple(choices), tuple(stored["questions"]))
