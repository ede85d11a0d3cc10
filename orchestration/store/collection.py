"""Finds and removes what no kept run needs. Every run's events and records stay."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from retentia.orchestration.store.events import Logged, Published
from retentia.orchestration.store.manifest import Manifest
from retentia.orchestration.store.outputs import Outputs
from retentia.orchestration.store.runs import RunReader, Runs


@dataclass(frozen=True)
class Garbage:
    what: str
    size: int
    names: tuple[str, ...]  # to remove, in this order


def find_garbage(runs: Runs, outputs: Outputs, kept: Collection[str]) -> list[Garbage]:
    storage = outputs.storage
    named: dict[str, set[str]] = {info.run_id: set() for info in runs.newest_first()}
    for info in runs.newest_first():
        for event in RunReader(runs, info).read():
            if isinstance(event, Published):
                named[info.run_id].add(event.attempt)
            elif isinstance(event, Logged) and info.run_id in kept:
                named[info.run_id].update(event.parts)  # all that an unfinished stage has left

    keys = storage.list("keys")
    published = {m.attempt: (name, m) for key in keys for name, m in outputs.generations(key)}
    manifests = {attempt: manifest for attempt, (_, manifest) in published.items()}
    roots = [attempt for run in kept for attempt in named[run]]
    roots += [attempt for attempt, manifest in manifests.items() if manifest.run_id in kept]
    needed = _with_dependencies(roots, manifests)
    recorded = {attempt for attempts in named.values() for attempt in attempts}

    garbage = []
    for attempt in sorted({*storage.list("attempts"), *published} - needed):
        name, manifest = published.get(attempt, (None, None))
        has_records = attempt in recorded or bool(manifest and manifest.provenance)
        prefix = f"attempts/{attempt}/output" if has_records else f"attempts/{attempt}"
        sizes = storage.sizes(prefix)
        if name or sizes:
            # The key goes first, so that a removal that stops halfway leaves no broken output.
            names = (name, prefix) if name else (prefix,)
            garbage.append(Garbage(_describe(manifest), sum(sizes.values()), names))
    return garbage


def remove_garbage(runs: Runs, garbage: Iterable[Garbage]) -> None:
    """Only while no run is alive, so any lease or heartbeat is left from a killed one."""
    storage = runs.storage
    for item in garbage:
        for name in item.names:
            storage.remove(name)
    for key in storage.list("keys"):
        names = storage.list(f"keys/{key}")
        leases = [f"keys/{key}/{name}" for name in names if not name.endswith(".json")]
        for name in leases if len(leases) < len(names) else [f"keys/{key}"]:
            storage.remove(name)


def _with_dependencies(roots: list[str], manifests: dict[str, Manifest]) -> set[str]:
    """An output needs what it links to, such as an edit's base, and its parts and snapshots."""
    needed: set[str] = set()
    while roots:
        attempt = roots.pop()
        if attempt not in needed and (manifest := manifests.get(attempt)):
            needed.add(attempt)
            roots += manifest.linked_attempts()
            roots += manifest.provenance.parts if manifest.provenance else []
    return needed


def _describe(manifest: Manifest | None) -> str:
    if manifest is None:
        return "unfinished attempts"
    return manifest.provenance.target if manifest.provenance else "parts and snapshots"
