"""MMLU: the likeliest of four letters, with lm-evaluation-harness's prompt."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from retentia.components.data.columns import Columns
from retentia.components.data.messages import quoted
from retentia.components.data.table import Row
from retentia.components.evaluation.suites.interface import Solved, Suite
from retentia.components.evaluation.suites.item import SuiteItem
from retentia.components.evaluation.task import Attempt
from retentia.components.models.chat import Chat

if TYPE_CHECKING:
    from retentia.components.evaluation.suites.asking import SuiteRunner

LETTERS = ("A", "B", "C", "D")
_ANSWERS = {key: x for i, x in enumerate(LETTERS) for key in (x, x.lower(), str(i))}
_COLUMNS = Columns(
    ("question", *LETTERS, "answer"),
    ("subject",),
    synonyms={x: (f"choice{i}", f"choice {x}", f"option {x}") for i, x in enumerate(LETTERS)},
    headerless=True,
)
_LISTED = Columns(("question", "choices", "answer"), ("subject",))  # as on the Hugging Face hub


def _read(row: Row) -> list[SuiteItem]:
    listed = row.cells["choices"] if "choices" in row.cells else list(map(row.cells.get, LETTERS))
    texts = [x for x in listed if isinstance(x, str | bool)] if isinstance(listed, list) else []
    if len(texts) != len(LETTERS) or not all(str(x).strip() for x in texts):
        raise row.error("a question needs four choices, none of them empty.")
    if (answer := row.required("answer").strip()) not in _ANSWERS:
        raise row.error(f"the answer is {quoted(answer)}. Give a letter from A to D, or 0 to 3.")
    question, topic = row.required("question").strip(), (row.optional("subject") or "").strip()
    return [SuiteItem(question, _ANSWERS[answer], tuple(map(str, texts)), 1 / len(LETTERS), topic)]


def _listing(item: SuiteItem) -> str:
    choices = (f"{letter}. {text}" for letter, text in zip(LETTERS, item.choices, strict=True))
    return "\n".join([item.question, *choices])


def _context(item: SuiteItem, solved: Solved, chat: bool) -> Chat | str:
    about = f" about {item.topic.replace('_', ' ')}" if item.topic else ""
    parts = [
        f"The following are multiple choice questions (with answers){about}.",
        *(f"{_listing(x)}\nAnswer: {x.answer}" for x in solved.get(item.topic, ())),
        _listing(item),
    ]
    text = "\n\n".join(parts)
    return Chat.of(text, lead="Answer:") if chat else f"{text}\nAnswer:"


def _score(runner: SuiteRunner, items: Sequence[SuiteItem], solved: Solved) -> list[list[Attempt]]:
    contexts = [_context(item, solved, runner.chat(by_default=False)) for item in items]
    found = runner.likelihoods(items, contexts, [[f" {x}" for x in LETTERS]] * len(items))
    attempts = []
    for item, own in zip(items, found, strict=True):
        values = [x.log_probability for x in own]
        letter = LETTERS[values.index(max(values))]
        attempts.append([Attempt(float(letter == item.answer), letter)])
    return attempts


SUITE = Suite(
    (_COLUMNS, _LISTED), _read, _score, has_topics=True, takes_examples=True, verbatim=True
)
