"""HumanEval: does a completed function pass its tests? The score is pass@1."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from retentia.components.data.columns import Columns
from retentia.components.data.messages import quoted
from retentia.components.data.table import Row
from retentia.components.evaluation.sandbox import Limits, run_program
from retentia.components.evaluation.suites.interface import Solved, Suite
from retentia.components.evaluation.suites.item import SuiteItem
from retentia.components.evaluation.task import Attempt
from retentia.components.models.chat import Chat

if TYPE_CHECKING:
    from retentia.components.evaluation.suites.asking import SuiteRunner

REPLY_TOKENS = 384
LIMITS = Limits(seconds=3, memory_mb=1024)
_STOPS = ("\nclass", "\ndef", "\n#", "\nif", "\nprint", "\nassert", "```")
_COLUMNS = Columns(("prompt", "test", "entry_point"), ("task_id", "canonical_solution"))


def _read(row: Row) -> list[SuiteItem]:
    if not (name := row.required("entry_point").strip()).isidentifier():
        raise row.error(f"the entry point {quoted(name)} is not the name of a function.")
    return [SuiteItem(row.required("prompt"), f"{row.required('test')}\ncheck({name})")]


def _prompt(item: SuiteItem, chat: bool) -> Chat | str:
    begun = item.question.rstrip()  # many tokenizers join a line end to the next line's indent
    block = f"```python\n{begun.lstrip()}"
    return Chat.of(f"Complete this function.\n\n{block}\n```", lead=block) if chat else begun


def _score(runner: SuiteRunner, items: Sequence[SuiteItem], _: Solved) -> list[list[Attempt]]:
    limits = replace(LIMITS, confined=runner.settings.confined)

    @cache  # repeats often agree
    def attempt(item: SuiteItem, body: str) -> Attempt:
        outcome = run_program(f"{item.question.rstrip()}{body}\n\n{item.answer}\n", limits)
        verdict = "" if outcome.passed else f"\n# Failed: {outcome.message}"
        return Attempt(float(outcome.passed), body + verdict)

    prompts = [_prompt(item, runner.chat(by_default=True)) for item in items]
    bodies = runner.replies(items, prompts, REPLY_TOKENS, _STOPS)
    return [[attempt(item, x) for x in own] for item, own in zip(items, bodies, strict=True)]


SUITE = Suite((_COLUMNS,), _read, _score, runs_code=True, verbatim=True)
