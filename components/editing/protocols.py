"""The protocols that apply an editor: to all records at once, to each apart, or in sequence.

An edit of one record is stored as a folder, which later runs and longer sequences use again.
"""

import json
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Protocol, SupportsFloat

import torch
from safetensors.torch import load_file

from retentia.components.data.examples import Example, load_examples, load_origin, save_examples
from retentia.components.data.holdout import without_held_out
from retentia.components.data.records import Record, taught
from retentia.components.editing.interface import Bench, Case, Change, Editor
from retentia.components.models.chat import Chat, encode_prompt
from retentia.components.models.context import check_window
from retentia.components.models.delta import Delta, has_effect, merge_delta, merged
from retentia.components.models.folder import save_tensors

_ACCOUNT, _DELTA, _KEPT = "account.json", "delta.safetensors", "kept.safetensors"
_ADVICE = "The edits before it are kept, and `diverged: skip` goes on without it."


def gather_cases(
    edits: Sequence[Record], rehearsal: Path | None, protocol: str
) -> tuple[list[Case], list[Example]]:
    """A case per edit, and the generic examples."""
    own: dict[int | None, list[Example]] = defaultdict(list)
    if rehearsal is not None:
        for example in load_examples(rehearsal):
            own[example.record].append(example)
        origin = load_origin(rehearsal)
        if origin and origin.facts != taught(edits):
            raise ValueError(
                "The rehearsal was made from other records than `edits` holds. "
                "Point both stages at the same data.edits stage."
            )
        if origin:
            origin.check_protocol(protocol)
    cases = [Case(i, edit.without_tests(), tuple(own[i])) for i, edit in enumerate(edits)]
    return cases, own[None]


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


@dataclass(frozen=True)
class StoredEdit:
    folder: Path
    metrics: dict[str, float]  # its costs, and the last of what the editor logged
    problem: str | None  # why it was skipped

    @property
    def delta(self) -> Path | Delta:
        """As `save_edited` takes it."""
        return self.folder / _DELTA if (self.folder / _DELTA).is_file() else {}

    def change(self) -> Change:
        files = (self.folder / name for name in (_DELTA, _KEPT))
        delta, kept = (load_file(file) if file.is_file() else {} for file in files)
        return Change(delta, int(self.metrics.get("parameters", 0)), kept)


def store_edit(
    folder: Path, editor: Editor, case: Case, generic: Sequence[Example], *, skip_diverged: bool
) -> None:
    """Make the edit, and write it into `folder`."""
    reporter = editor.bench.reporter
    logged = reporter.values if isinstance(reporter, LastValues) else {}
    logged.clear()
    try:
        change, costs = attempt(editor, [case], generic)
    except FloatingPointError as error:
        if not skip_diverged:
            raise FloatingPointError(f"{error} {_ADVICE}") from error
        account: dict[str, object] = {"metrics": {}, "problem": str(error)}
    else:
        for name, tensors in ((_DELTA, change.delta), (_KEPT, change.kept)):
            if tensors:
                save_tensors(tensors, folder / name)
        account = {"metrics": logged | costs, "problem": None}
    (folder / _ACCOUNT).write_text(json.dumps(account), encoding="utf-8")


def read_edit(folder: Path, *, skip_diverged: bool) -> StoredEdit:
    """An edit that an earlier run skipped fails a run that is not to skip it."""
    edit = StoredEdit(folder, **json.loads((folder / _ACCOUNT).read_text(encoding="utf-8")))
    if edit.problem and not skip_diverged:
        raise FloatingPointError(f"{edit.problem} {_ADVICE}")
    return edit


def totals(edits: Sequence[StoredEdit]) -> dict[str, float]:
    """The costs are means over the edits that wrote something."""
    written = [edit.metrics for edit in edits if edit.delta]
    costs = ("parameters", "seconds", "cpu_seconds") if written else ()
    means = {f"{name}_per_edit": fmean(x[name] for x in written) for name in costs}
    return {"facts_written": len(written)} | means


def unwritten_notes(edits: Sequence[StoredEdit]) -> list[str]:
    """Name each record that left the model as it was."""
    notes = [f"Skipped. {edit.problem}" for edit in edits if edit.problem]
    if empty := [str(i + 1) for i, edit in enumerate(edits) if not (edit.delta or edit.problem)]:
        notes.append(f"The editor wrote nothing for these records: {', '.join(empty)}.")
    return notes


class Part(Protocol):
    """What a stage's `ctx.memo` returns."""

    @property
    def done(self) -> bool: ...

    @property
    def folder(self) -> Path: ...

    def write(self) -> AbstractContextManager[Path]: ...


def edit_in_sequence(
    editor: Editor,
    edits: Sequence[Record],
    cases: Sequence[Case],
    generic: Sequence[Example],
    memo: Callable[..., Part],
    *,
    rehearse: Callable[[Case], Sequence[Example]] | None = None,
    skip_diverged: bool = False,
) -> Iterator[tuple[Part, StoredEdit]]:
    """Yield each edit once it is in `editor.bench.model`.

    Args:
        memo: Gives the part for the ingredients that it is called with. Edit i is made from edit
            i − 1 and record i alone, so a longer sequence finds the edits of a shorter one.
        rehearse: Gives a case's examples anew, with the model as it is when its turn comes.
    """
    previous: object = generic
    for edit, case in zip(edits, cases, strict=True):
        # From now on a generic example that asks this record's questions would contradict it.
        generic = without_held_out(generic, [edit], [])
        previous = part = memo(previous, edit, case.examples)
        if not part.done:
            with part.write() as folder:
                if rehearse:
                    case = replace(case, examples=tuple(rehearse(case)))
                    save_examples(case.examples, folder)
                store_edit(folder, editor, case, generic, skip_diverged=skip_diverged)
        # A new edit is read back too, so that a resumed sequence cannot differ from a whole one.
        stored = read_edit(part.folder, skip_diverged=skip_diverged)
        if rehearse:
            case = replace(case, examples=tuple(load_examples(part.folder)))
        if not stored.problem:
            change = stored.change()
            if change.delta:
                merge_delta(editor.bench.model, change.delta, even=False)
            editor.remember([case], change)
        yield part, stored
