"""The protocols that apply an editor: to all records at once, to each apart, or in sequence.

An edit of one record is stored as a folder, which later runs and longer sequences use again.
"""

import json
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, SupportsFloat

import torch
from safetensors.torch import load_file
from torch import distributed

from retentia.components.data.examples import Example, load_examples, load_origin, save_examples
from retentia.components.data.holdout import without_held_out
from retentia.components.data.phrasebook import Phrasebook
from retentia.components.data.records import Record, taught
from retentia.components.editing.interface import Bench, Case, Change, Editor
from retentia.components.models.chat import Chat, encode_prompt
from retentia.components.models.context import check_window
from retentia.components.models.delta import Delta, has_effect, merge_delta, merged
from retentia.components.models.folder import load_model, load_tokenizer, save_tensors
from retentia.components.models.precision import Dtype
from retentia.components.training.reporting import Reporter
from retentia.components.training.team import gather, join_team, world_size
from retentia.components.training.tensor_cache import Part, TensorCache

_ACCOUNT, _DELTA, _KEPT = "account.json", "delta.safetensors", "kept.safetensors"
_ADVICE = "The edits before it are kept, and `diverged: skip` goes on without it."

Row = tuple[dict[str, float], int | None]  # what an editor logged at once, and its step
Diverged = Literal["fail", "skip"] | None  # None: fail, in a stage that has no such option


def gather_cases(
    edits: Sequence[Record], rehearsal: Path | None, protocol: str
) -> tuple[list[Case], list[Example]]:
    """A case per edit, and the generic examples."""
    own: dict[int | None, list[Example]] = defaultdict(list)
    book = Phrasebook()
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
        if origin and origin.settings:
            book = Phrasebook(*(origin.settings.get(x, "") for x in ("attributes", "chats")))
    cases = [Case(i, edit.without_tests(), tuple(own[i]), book) for i, edit in enumerate(edits)]
    return cases, own[None]


def rehearsed_records(rehearsal: Path) -> list[Record]:
    """Those that it names. A user's own may name none, and then its examples stand in for them."""
    if origin := load_origin(rehearsal):
        return [
            Record(x[0], x[1], subject=y) for x, y in zip_longest(origin.facts, origin.subjects)
        ]
    own = {x.record: x for x in load_examples(rehearsal) if x.record is not None}
    questions = (own[i].student.user if i in own else "" for i in range(max(own, default=-1) + 1))
    return [Record(question, "") for question in questions]


def load_bench(
    model: Path,
    dtype: Dtype,
    reporter: Reporter,
    seed: int,
    generic: Sequence[Example],
    statistics: Path | None = None,
    hypernetwork: Path | None = None,
    memo: Callable[..., Part] | None = None,
) -> Bench:
    """With a frozen copy of the model. A stage's `memo` lets trials share what that gives."""
    loaded = load_model(model, device=reporter.device, dtype=dtype).requires_grad_(False)
    tokenizer = load_tokenizer(model)
    cache = TensorCache(partial(memo, model, str(loaded.dtype)) if memo else None)
    return Bench(loaded, tokenizer, reporter, seed, statistics, hypernetwork, tuple(generic), cache)


@dataclass
class EditLog:
    """The reporter for one edit among many. What it is told is stored with the edit."""

    device: str
    rows: list[Row] = field(default_factory=list)

    @property
    def values(self) -> dict[str, float]:
        """The last of each."""
        return {name: value for metrics, _ in self.rows for name, value in metrics.items()}

    def log(self, metrics: Mapping[str, SupportsFloat], step: int | None = None) -> None:
        self.rows.append(({name: float(value) for name, value in metrics.items()}, step))

    def progress(self, done: int, total: int, unit: str = "steps") -> None:
        """The stage's bar counts edits."""


def check_cases(editor: Editor, cases: Sequence[Case]) -> None:
    """Refuse what cannot be taught before any time goes into the rest."""
    if world_size() > 1 and not editor.data_parallel:
        raise ValueError(
            "This editor cannot share its steps among workers. Remove `resources.workers`, or use "
            "structural, study, synaptic or lora-kl."
        )
    for case in cases:
        fact = case.fact
        if fact.kind != "fact" and not editor.takes_materials:
            raise ValueError(
                f"{case.label} comes from data.{fact.kind}, and this editor needs a question with "
                "its answer. Use study, structural, synaptic, recite, lora-kl, on-policy, "
                "deep-distillation, test-time, cms or retrieval."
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
    """One call of the editor, which is all of the batch protocol: seeded, timed and checked.

    Gives the change and its costs, and raises FloatingPointError if it diverges.
    """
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
            _check_finite(bench, cases, change)
        except FloatingPointError as error:
            raise FloatingPointError(_named(cases, error)) from error
        except ValueError as error:
            raise ValueError(_named(cases, error)) from error
    if not has_effect(change.delta):
        change = replace(change, delta={})
    return change, costs


@torch.no_grad()
def _check_finite(bench: Bench, cases: Sequence[Case], change: Change) -> None:
    """A weight that is finite can still be so large that the model's states overflow."""
    if not change.delta:
        return
    fact = cases[-1].fact
    tokens = encode_prompt(bench.tokenizer, Chat.of(fact.question, lead=fact.answer))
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
    rows: list[Row]  # all that the editor logged

    @property
    def delta(self) -> Path | Delta:
        """As `save_edited` takes it."""
        return self.folder / _DELTA if (self.folder / _DELTA).is_file() else {}

    def change(self) -> Change:
        files = (self.folder / name for name in (_DELTA, _KEPT))
        delta, kept = (load_file(file) if file.is_file() else {} for file in files)
        return Change(delta, int(self.metrics.get("parameters", 0)), kept, self.change)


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


def edit_separately(
    editor: Editor,
    cases: Sequence[Case],
    generic: Sequence[Example],
    memo: Callable[..., Part],
    progress: Callable[[int, int, str], None],
    diverged: Diverged = None,
) -> list[StoredEdit]:
    """The single protocol: each case's edit of the original. `memo` gives a part for each."""
    edits = []
    editor.bench.cache.most_bytes //= len(cases) or 1  # together they store no more than a batch
    for done, case in enumerate(cases):
        progress(done, len(cases), "edits")
        edits.append(_stored(memo(generic, case), editor, case, generic, diverged))
    return edits


def edit_in_sequence(
    editor: Editor,
    edits: Sequence[Record],
    cases: Sequence[Case],
    generic: Sequence[Example],
    memo: Callable[..., Part],
    diverged: Diverged = None,
    rehearse: Callable[[Case], Sequence[Example]] | None = None,
) -> Iterator[tuple[Part, StoredEdit]]:
    """The sequential protocol: yield each edit once it is in `editor.bench.model`.

    Args:
        memo: Gives the part for the ingredients that it is called with. Edit i is made from edit
            i − 1 and record i alone, so a longer sequence finds the edits of a shorter one.
        rehearse: Gives a case's examples anew, with the model as it is when its turn comes.
    """
    previous: object = generic
    editor.bench.cache.memo = None  # the model is about to change
    for edit, case in zip(edits, cases, strict=True):
        # From now on a generic example that asks this record's questions would contradict it.
        generic = without_held_out(generic, [edit], [])
        previous = part = memo(previous, edit, case.examples, case.phrasebook)
        stored = _stored(part, editor, case, generic, diverged, rehearse)
        if rehearse:
            case = replace(case, examples=tuple(load_examples(part.folder)))
        if not stored.problem:
            change = stored.change()
            if change.delta:
                merge_delta(editor.bench.model, change.delta, even=False)
            editor.remember([case], change)
        yield part, stored


def _stored(
    part: Part,
    editor: Editor,
    case: Case,
    generic: Sequence[Example],
    diverged: Diverged,
    rehearse: Callable[[Case], Sequence[Example]] | None = None,
) -> StoredEdit:
    """The edit in `part`, which is made unless it is there.

    A new one is read back too, so that a resumed run cannot differ from a whole one. Several
    workers make it together, and the first stores it.
    """
    reporter, advice = editor.bench.reporter, f" {_ADVICE}" if diverged else ""
    join_team(editor.bench.model.device)
    if not all(gather(part.done)):
        log = reporter if isinstance(reporter, EditLog) else EditLog(reporter.device)
        log.rows.clear()
        if rehearse:
            case = replace(case, examples=tuple(rehearse(case)))
        try:
            change, costs = attempt(editor, [case], generic)
            account: dict[str, Any] = {
                "metrics": log.values | costs,
                "problem": None,
                "rows": log.rows,
            }
        except FloatingPointError as error:
            if diverged != "skip":
                raise FloatingPointError(f"{error}{advice}") from error
            change, account = Change({}), {"metrics": {}, "problem": str(error), "rows": []}
        if world_size() == 1 or distributed.get_rank() == 0:
            with part.write() as folder:
                if rehearse:
                    save_examples(case.examples, folder)
                for name, tensors in ((_DELTA, change.delta), (_KEPT, change.kept)):
                    if tensors:
                        save_tensors(tensors, folder / name)
                (folder / _ACCOUNT).write_text(json.dumps(account), encoding="utf-8")
        gather(None)  # the others wait for it
    account = json.loads((part.folder / _ACCOUNT).read_text(encoding="utf-8"))
    edit = StoredEdit(part.folder, **account)
    if edit.problem and diverged != "skip":  # an earlier run skipped it
        raise FloatingPointError(f"{edit.problem}{advice}")
    return edit
