"""GSM8K: does a worked solution end in the right number?"""

from __future__ import annotations

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import TYPE_CHECKING

from retentia.components.data.columns import Columns
from retentia.components.data.table import Row
from retentia.components.evaluation.suites.interface import Solved, Suite
from retentia.components.evaluation.suites.item import SuiteItem
from retentia.components.evaluation.task import Attempt
from retentia.components.models.chat import Chat

if TYPE_CHECKING:
    from retentia.components.evaluation.suites.asking import SuiteRunner

REPLY_TOKENS = 256
_MARK = "####"
# A hyphen after a digit or a bracket subtracts. A comma counts only before three digits.
_NUMBER = re.compile(r"(?:(?<![\w)])-\$?)?(?:\d+(?:,\d{3}(?!\d))*(?:\.\d+)?|(?<![\w.])\.\d+)")


def final_number(text: str) -> Decimal | None:
    """The first number after `####`, or else the last of all."""
    numbers = _NUMBER.findall(text.partition(_MARK)[2])[:1] or _NUMBER.findall(text)[-1:]
    return Decimal(re.sub("[$,]", "", numbers[0])) if numbers else None


def _read(row: Row) -> list[SuiteItem]:
    answer = row.required("answer")
    if not _NUMBER.fullmatch(answer.split(_MARK, 1)[-1].strip()):
        raise row.error(f"the answer must be a number, or a solution that ends in '{_MARK} 42'.")
    return [SuiteItem(row.required("question"), answer)]


def _prompt(item: SuiteItem, solved: Solved, chat: bool) -> Chat | str:
    examples = [f"Question: {x.question}\nAnswer: {x.answer}" for x in solved.get(item.topic, ())]
    text = "\n\n".join([*examples, f"Question: {item.question}"])
    return Chat.of(text if examples else item.question) if chat else f"{text}\nAnswer:"


def _score(runner: SuiteRunner, items: Sequence[SuiteItem], solved: Solved) -> list[list[Attempt]]:
    prompts = [_prompt(item, solved, runner.chat(by_default=True)) for item in items]
    replies = runner.replies(items, prompts, REPLY_TOKENS, ("\nQuestion:",))
    return [
        [Attempt(float(final_number(reply) == final_number(item.answer)), reply) for reply in own]
        for item, own in zip(items, replies, strict=True)
    ]


SUITE = Suite((Columns(("question", "answer")),), _read, _score, takes_examples=True)
