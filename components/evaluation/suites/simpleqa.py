"""SimpleQA: is the answer in a short reply, as whole words?

The published score comes from a model that grades each reply, and accepts more wordings.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from retentia.components.data.columns import Columns
from retentia.components.data.matching import holds
from retentia.components.data.table import Row
from retentia.components.evaluation.suites.interface import Solved, Suite
from retentia.components.evaluation.suites.item import SuiteItem
from retentia.components.evaluation.task import Attempt
from retentia.components.models.chat import Chat

if TYPE_CHECKING:
    from retentia.components.evaluation.suites.asking import SuiteRunner

REPLY_TOKENS = 48
_COLUMNS = Columns(("problem", "answer"), ("metadata",), synonyms={"problem": ("question",)})


def _read(row: Row) -> list[SuiteItem]:
    return [SuiteItem(row.required("problem"), row.required("answer"))]


def _score(runner: SuiteRunner, items: Sequence[SuiteItem], _: Solved) -> list[list[Attempt]]:
    chat = runner.chat(by_default=True)
    prompts = [Chat.of(x.question) if chat else f"Question: {x.question}\nAnswer:" for x in items]
    replies = runner.replies(items, prompts, REPLY_TOKENS, ("\n\n", "\nQuestion:"))
    return [
        [Attempt(float(holds(reply, [item.answer])), reply) for reply in own]
        for item, own in zip(items, replies, strict=True)
    ]


SUITE = Suite((_COLUMNS,), _read, _score)
