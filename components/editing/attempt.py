"""One call of an editor: seeded, timed, and checked before anything is kept."""

import time
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import SupportsFloat

import torch

from retentia.components.data.examples import Example
from retentia.components.editing.interface import Bench, Case, Change, Editor
from retentia.components.models.chat import Chat, encode_prompt
from retentia.components.models.delta import has_effect, merged
from retentia.components.models.window import check_window


@dataclass
class LastValues:
    """The reporter for one edit among many, whose curves would run into each other."""

    device: str
    values: dict[str, float] = field(default_factory=dict)

    def log(self, metrics: Mapping[str, SupportsFloat], step: int | None = None) -> None:
        self.values |= {name: float(value) for name, value in metrics.items()}

    def progress(self, done: int, total: int, unit: str = "steps") -> None:
        """The stage's bar counts edits."""


def check_cases(editor: Editor, cases: Sequence[Case]) -> None:
    """Refuse what cannot be taught before any time goes into the rest."""
    for case in cases:
        fact = case.fact
        if fact.kind != "fact" and not editor.takes_materials:
            raise ValueError(
                f"{case.label} comes from data.{fact.kind}, and this editor needs a question with "
                "its answer. Use structural with `keys: trained`, recite, synaptic, lora-kl, "
                "on-policy, deep-distillation, test-time or cms."
            )
        # An editor that reads a material's whole text checks that itself.
        passage = fact.context if fact.kind == "fact" else None
        prompt = Chat.of(f"{passage or ''}\n{fact.question}", lead=fact.answer)
        length = len(encode_prompt(editor.bench.tokenizer, prompt))
        check_window(editor.bench.model, case.label, length)
        try:
            editor.check(case)
        except ValueError as error:
            raise ValueError(_named([case], error)) from error


def attempt(
    editor: Editor, cases: Sequence[Case], generic: Sequence[Example]
) -> tuple[Change, dict[str, float]]:
    """The change and its costs. Raises FloatingPointError if it diverges."""
    bench = editor.bench
    stated = [(case.fact.question, case.fact.answer) for case in cases]
    started, used = time.perf_counter(), time.process_time()
    with torch.random.fork_rng(devices=[bench.model.device] if _on_gpu(bench) else []):
        torch.manual_seed(zlib.crc32(f"{bench.seed} {stated}".encode()))
        try:
            change = editor.edit(cases, generic)
            if not isinstance(change, Change):
                raise TypeError(f"{type(editor).__name__}.edit must return a Change.")
            if _on_gpu(bench):
                torch.cuda.synchronize(bench.model.device)
            costs = {
                "parameters": change.parameters,
                "seconds": time.perf_counter() - started,
                "cpu_seconds": time.process_time() - used,
            }
            _check_finite(bench, cases[-1], change)
        except FloatingPointError as error:
            raise FloatingPointError(_named(cases, error)) from error
        except ValueError as error:
            raise ValueError(_named(cases, error)) from error
    if not has_effect(change.delta):
        change = replace(change, delta={})
    return change, costs


@torch.no_grad()
def _check_finite(bench: Bench, case: Case, change: Change) -> None:
    """A weight that is finite can still be so large that the model's states overflow."""
    if not change.delta:
        return
    tokens = encode_prompt(bench.tokenizer, Chat.of(case.fact.question, lead=case.fact.answer))
    finite = all(tensor.isfinite().all() for tensor in change.delta.values())
    if finite:
        with merged(bench.model, change.delta, even=False) as model:
            output = model(
                input_ids=torch.tensor([tokens], device=model.device),
                use_cache=False,
                logits_to_keep=1,
            )
        # A norm turns a state whose squares overflow into zeros, and so all logits into one value.
        finite = bool(output.logits.isfinite().all() and output.logits.float().std() > 0)
    if not finite:
        raise FloatingPointError(
            "the edit has diverged, and the model would give no usable logits. "
            "Lower the learning rate, or use dtype float32."
        )


def _on_gpu(bench: Bench) -> bool:
    return bench.model.device.type == "cuda"


def _named(cases: Sequence[Case], error: Exception) -> str:
    if str(error).startswith("Record"):
        return str(error)
    many = f"Records {cases[0].record + 1} to {cases[-1].record + 1}"
    return f"{cases[0].label if len(cases) == 1 else many}: {error}"
