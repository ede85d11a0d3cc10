"""Confines the harness's tasks that run what the model writes.

Most hand their programs to the metric `code_eval`, which is replaced by Retentia's sandbox. Others
run them in their own way, so all that such a task does with a reply happens in a confined process.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from math import comb
from statistics import fmean
from typing import Any
from unittest.mock import patch

from retentia.components.evaluation.sandbox import Limits, RunCode, call_confined, run_program
from retentia.components.evaluation.suites.harness.settings import HarnessSettings

_UNMARKED = re.compile(r"longproc_countdown|.*robustness_math")  # they pass replies to `eval`
_MEMORY_MB = 4096


def runs_code(name: str, config: Mapping[str, Any]) -> bool:
    return bool(config.get("unsafe_code") or _UNMARKED.match(name))


class _CodeEval:
    """The interface of the metric `code_eval`."""

    run_code: RunCode = False

    def compute(
        self,
        *,
        predictions: Sequence[Sequence[str]],
        references: Sequence[str],
        k: Sequence[int] = (1, 10, 100),
        num_workers: int = 1,
        timeout: float = 3.0,
    ) -> tuple[dict[str, float], dict[int, Any]]:
        if not self.run_code:
            raise ValueError("This task runs code. Set `run_code: true` to allow that.")
        limits = Limits(timeout, _MEMORY_MB, self.run_code != "unconfined")
        passed = [
            [run_program(f"{program}\n{test}", limits).passed for program in programs]
            for programs, test in zip(predictions, references, strict=True)
        ]
        scores = {
            f"pass@{n}": fmean(1 - comb(own.count(False), n) / comb(len(own), n) for own in passed)
            for n in k
            if n <= min(map(len, passed))
        }
        details = [[(i, {"passed": x}) for i, x in enumerate(own)] for own in passed]
        return scores, dict(enumerate(details))


_CODE_EVAL = _CodeEval()  # one for the process, since a task's module keeps what it loaded


@contextmanager
def sandboxed_code_eval(settings: HarnessSettings) -> Iterator[None]:
    """While this lasts, a task that loads the metric `code_eval` gets Retentia's."""
    import evaluate

    load = evaluate.load

    def substitute(path: str, *arguments: Any, **options: Any) -> Any:
        return _CODE_EVAL if path == "code_eval" else load(path, *arguments, **options)

    with (
        patch.object(evaluate, "load", substitute),
        patch.object(_CODE_EVAL, "run_code", settings.run_code),
    ):
        yield


def confine_scoring(name: str, task: Any, settings: HarnessSettings) -> None:
    """Have the task filter, score and aggregate replies in confined processes."""
    readable = [str(settings.folder.resolve())] if settings.folder else []
    apply_filters, aggregations = task.apply_filters, task.aggregation()

    def confined(function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return call_confined(partial(function, *arguments), readable)
        except ChildProcessError as error:
            raise ValueError(
                f"{name} cannot score its replies without your files and the network ({error}). "
                "If you trust the model's code, set `run_code: unconfined` for this run."
            ) from None

    def filtered() -> list[Any]:
        apply_filters()
        return [instance.filtered_resps for instance in task.instances]

    def keep_filtered() -> None:
        for instance, replies in zip(task.instances, confined(filtered), strict=True):
            instance.filtered_resps = replies

    task.apply_filters = keep_filtered
    task.process_results = partial(confined, task.process_results)
    task.aggregation = lambda: {x: partial(confined, own) for x, own in aggregations.items()}
