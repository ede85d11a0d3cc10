"""`sync` and `gc`."""

import contextlib
import sys
from collections import defaultdict
from collections.abc import Sequence

from rich.filesize import decimal

from retentia.orchestration.cli import text
from retentia.orchestration.errors import UsageError
from retentia.orchestration.records.recorder import Backlog, replays
from retentia.orchestration.store import leases
from retentia.orchestration.store.collection import Garbage, find_garbage, remove_garbage
from retentia.orchestration.store.storage import check_format
from retentia.orchestration.workspace import Workspace


def sync(workspace: Workspace, runs: Sequence[str]) -> int:
    _require_store(workspace)
    workspace.prepare()
    chosen = [workspace.runs.find(run) for run in runs] or list(workspace.runs.newest_first())
    failed = False
    for replay in replays(workspace):
        backlog = Backlog(workspace, replay)
        with contextlib.suppress(Exception):  # it fails again below, where it is reported
            replay.open()
        for info in sorted(chosen, key=lambda info: info.run_id):
            backlog.add(info)
        if failure := backlog.finish():
            print(text.printable(f"error: {failure}"), file=sys.stderr)
            failed = True
    if not failed:
        print(f"DuckDB and MLflow have {len(chosen)} runs of {workspace.storage.location}.")
    return int(failed)


def gc(workspace: Workspace, last: int | None, keep: Sequence[str], *, dry_run: bool) -> None:
    _require_store(workspace)
    runs = workspace.runs
    with contextlib.nullcontext() if dry_run else leases.collecting(runs):
        known = [info.run_id for info in runs.newest_first()]
        kept = {runs.find(run).run_id for run in keep}
        kept |= set(known if last is None and not keep else known[: last or 0])
        garbage, damaged = find_garbage(runs, workspace.outputs, kept)
        if not dry_run:
            remove_garbage(runs, garbage)
    groups: dict[str, list[Garbage]] = defaultdict(list)
    for item in garbage:
        groups[item.what].append(item)
    out = text.console()
    if groups:
        rows = [(what, len(items), _size(items)) for what, items in groups.items()]
        out.print(text.table(["what", "count", "size"], rows), "")
    verb = "Would free" if dry_run else "Freed"
    out.print(f"{verb} {_size(garbage)}, keeping the outputs of {len(kept)} of {len(known)} runs.")
    for name in damaged:
        way = "keep other runs" if name.startswith("runs/") else "delete it"
        text.warn(
            f"All that {workspace.storage.location}/{name} might refer to is kept. "
            f"To free more, restore that file or {way}."
        )


def _size(items: Sequence[Garbage]) -> str:
    return decimal(sum(item.size for item in items))


def _require_store(workspace: Workspace) -> None:
    if not check_format(workspace.storage):
        raise UsageError(
            f"There is no store at {workspace.storage.location}. Name one with --store."
        )
