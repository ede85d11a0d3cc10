"""One record's edit as a folder, which later runs and longer sequences use again."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from safetensors.torch import load_file

from retentia.components.data.examples import Example
from retentia.components.editing.attempt import LastValues, attempt
from retentia.components.editing.interface import Case, Change, Editor
from retentia.components.models.delta import Delta
from retentia.components.models.folder import save_tensors

_ACCOUNT, _DELTA, _KEPT = "account.json", "delta.safetensors", "kept.safetensors"
_ADVICE = "The edits before it are kept, and `diverged: skip` goes on without it."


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
