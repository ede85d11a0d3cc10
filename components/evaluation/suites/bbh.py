"""BIG-Bench Hard, asked for the answer alone, without a chain of thought."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from retentia.components.data.columns import Columns
from retentia.components.data.matching import words
from retentia.components.data.table import Row
from retentia.components.evaluation.suites.interface import Solved, Suite
from retentia.components.evaluation.suites.item import SuiteItem
from retentia.components.evaluation.task import Attempt
from retentia.components.models.chat import Chat

if TYPE_CHECKING:
    from retentia.components.evaluation.suites.asking import SuiteRunner

REPLY_TOKENS = 16  # beyond the length of the expected answer
_OPPOSITES = (("yes", "no"), ("true", "false"), ("valid", "invalid"))
_OPTION = re.compile(r"^(\([A-Z]\)) (.*)$", re.MULTILINE)
_LETTER = re.compile(r"\(([A-Z])\)|^([A-Z])(?:[.):]|$)")
_INTEGER = re.compile(r"-?\d+")
_FLAT = Columns(("input", "target"), synonyms={"input": ("question",), "target": ("answer",)})
_PUBLISHED = Columns(("examples",), ("canary",))


def _read(row: Row) -> Iterator[SuiteItem]:
    if "examples" not in row.cells:
        yield _item(row)
        return
    examples = row.cells["examples"]
    if not isinstance(examples, list) or not examples:
        raise row.error("'examples' must list objects with an 'input' and a 'target'.")
    for number, example in enumerate(examples, 1):
        if not isinstance(example, dict) or not all(map(example.get, _FLAT.required)):
            raise row.error(f"example {number} needs an 'input' and a 'target'.")
        item = _item(replace(row, cells=example))
        yield replace(item, place=f"{row.path.name}, example {number}")


def _item(row: Row) -> SuiteItem:
    question, answer = row.required("input"), row.required("target")
    choices = tuple(letter for letter, _ in _OPTION.findall(question))
    choices = choices or next((x for x in _OPPOSITES if answer.lower() in x), ())
    return SuiteItem(question, answer, chance=1 / len(choices) if choices else 0.0)


def is_right(reply: str, item: SuiteItem) -> bool:
    """The reply's first answer of the expected kind counts: a letter, a yes or no, a number."""
    reply, answer = reply.strip(), item.answer
    if answer in (options := dict(_OPTION.findall(item.question))):
        if letter := _LETTER.search(reply):
            return f"({letter[1] or letter[2]})" == answer
        return _plain(reply) == _plain(options[answer])
    for pair in _OPPOSITES:
        if answer.lower() in pair:
            return next((x for x in words(reply) if x in pair), None) == answer.lower()
    if _INTEGER.fullmatch(answer):
        return next((x for x in words(reply) if _INTEGER.match(x)), None) == answer
    return _plain(reply) == _plain(answer)


def _plain(text: str) -> str:
    return re.sub(r'[\s,"]', "", text.casefold()).removesuffix(".")


def _prompt(item: SuiteItem, solved: Solved, chat: bool) -> Chat | str:
    examples = [f"Q: {x.question}\nA: {x.answer}" for x in solved.get(item.topic, ())]
    text = "\n\n".join([*examples, f"Q: {item.question}"])
    return Chat.of(text, lead="The answer is:") if chat else f"{text}\nA:"


def _score(runner: SuiteRunner, items: Sequence[SuiteItem], solved: Solved) -> list[list[Attempt]]:
    prompts = [_prompt(item, solved, runner.chat(by_default=True)) for item in items]
    longest = max(len(runner.lm.tokenizer.encode(item.answer)) for item in items)
    replies = runner.replies(items, prompts, longest + REPLY_TOKENS, ("\n",))
    return [
        [Attempt(float(is_right(reply, item)), reply) for reply in own]
        for item, own in zip(items, replies, strict=True)
    ]


SUITE = Suite((_FLAT, _PUBLISHED), _read, _score, has_topics=True, takes_examples=True)
