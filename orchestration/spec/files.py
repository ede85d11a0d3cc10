"""Finds a spec's file and the files that it extends, and merges each into the one before."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import Any

from retentia.orchestration.errors import UsageError, suggest
from retentia.orchestration.spec import yaml_text
from retentia.orchestration.spec.yaml_text import KeyPath


@dataclass(frozen=True)
class SpecFile:
    """One file, without what it inherits."""

    path: Path  # as messages name it
    text: str

    @cached_property
    def parsed(self) -> tuple[dict[str, Any], dict[KeyPath, int]]:
        """Its data, and the line of each key."""
        data, lines = yaml_text.parse(self.text, str(self.path))
        if not isinstance(data, dict):
            found = "is empty" if data is None else "is not a mapping"
            raise UsageError(
                f"{self.path}:1: the spec {found}. It needs a 'stages:' key; "
                "`retentia new teach-facts DIR` writes one to start from."
            )
        return data, lines


def shipped_specs() -> dict[str, Path]:
    """A file whose name starts with `_` only holds what others share, and is not among them."""
    folder = Path(str(resources.files("retentia.specs")))
    files = sorted(folder.rglob("[!_]*.yaml"))
    return {file.relative_to(folder).with_suffix("").as_posix(): file for file in files}


def locate(spec: str, folder: Path = Path()) -> Path:
    """The file that `spec` names: a path from `folder`, or the name of a shipped spec."""
    path = folder / os.path.expanduser(spec)  # noqa: PTH111 (pathlib raises for ~nobody)
    if os.path.isfile(path):  # noqa: PTH113 (pathlib raises for a name that is too long)
        return path
    shipped = shipped_specs()
    if spec in shipped:
        return shipped[spec]
    beside = [str(Path(spec).parent / file.name) for file in sorted(path.parent.glob("*.y*ml"))]
    hint = suggest(spec, [*beside, *shipped])
    raise UsageError(f"There is no spec file or shipped spec named '{spec}'. {hint}")


def read_chain(path: Path) -> list[SpecFile]:
    """The spec's file, then the one that it extends, and so on."""
    chain = [SpecFile(path, yaml_text.read_text(path))]
    while True:
        data, lines = chain[-1].parsed
        if (name := data.get("extends")) is None:
            return chain
        place = f"{path}:{lines['extends',]}"
        if not isinstance(name, str) or "${" in name:
            raise UsageError(
                f"{place}: 'extends' must be one file or shipped spec, written out; "
                f"found {name!r:.80}."
            )
        try:
            path = locate(name.replace("\\", "/"), path.parent)
        except UsageError as error:
            raise UsageError(f"{place}: {error}") from None
        if any(path.samefile(file.path) for file in chain):
            cycle = " -> ".join(map(str, [*(file.path for file in chain), path]))
            raise UsageError(f"{place}: the specs extend each other in a cycle: {cycle}.")
        chain.append(SpecFile(path, yaml_text.read_text(path)))


def merges(path: KeyPath, old: object, new: object) -> bool:
    """Whether `new` is merged into `old`, or takes its place."""
    is_range = path[:-1] == ("sweep", "search", "space")  # of one kind, so never merged
    return isinstance(old, dict) and isinstance(new, dict) and not is_range


def remove(data: object, path: KeyPath) -> dict[str, Any]:
    """A copy of `data` without the key at `path`, or a `ValueError` with a hint."""
    if not isinstance(data, dict):
        raise ValueError(f"What would hold '{path[0]}' is not a mapping.")
    if path[0] not in data:
        raise ValueError(suggest(path[0], data))
    if len(path) > 1:
        return data | {path[0]: remove(data[path[0]], path[1:])}
    return {key: value for key, value in data.items() if key != path[0]}


def merge(base: Any, own: Any, inherited: set[KeyPath], path: KeyPath = ()) -> Any:
    """`own` on top of `base`. The paths of the branches that it leaves alone join `inherited`."""
    if not merges(path, base, own):
        return own
    inherited.update((*path, key) for key in base if key not in own)
    merged = base | {key: merge(base.get(key), own[key], inherited, (*path, key)) for key in own}
    return {key: merged[key] for key in _interleave(base, own)} if path == ("stages",) else merged


def _interleave(base: Iterable[str], own: Iterable[str]) -> list[str]:
    """A new stage stands before the next inherited one that its file mentions, or else last."""
    order = list(base)
    known, at = set(order), len(order)
    for name in reversed(list(own)):
        if name in known:
            at = order.index(name)
        else:
            order.insert(at, name)
    return order
