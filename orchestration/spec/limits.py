"""Bounds far above real use, which stop a runaway spec at once and by name."""

import re
from itertools import accumulate
from typing import Any

import yaml

from retentia.orchestration.errors import UsageError

MOST_BYTES = 16 * 2**20
MOST_DEPTH = 64
MOST_VALUES = 1_000_000  # with aliases and references written out
MOST_TRIALS = 100_000

_REFERENCE = re.compile(r"\$\{\s*(?:oc\.\w+:\s*)?(\.*)([\w.\-\[\]]+)")
_CHARACTERS_PER_VALUE = 100
_MOST_OPEN_BRACKETS = 2000  # far above MOST_DEPTH, since those in texts and comments count too


def check_shape(text: str, source: str, loader: Any) -> None:
    """One pass over the parser's events, before anything recursive sees the document."""
    # libyaml takes minutes to get to its first event in a long run of opening brackets.
    depths = accumulate(1 if bracket in "[{" else -1 for bracket in re.findall(r"[][{}]", text))
    if any(depth > _MOST_OPEN_BRACKETS for depth in depths):
        raise UsageError(f"{source}: {too_deep()}")
    total, sizes = 0, {}
    opened: list[tuple[str | None, int]] = []  # each collection's anchor, and the count before it
    for event in yaml.parse(text, Loader=loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // _CHARACTERS_PER_VALUE
            total += sizes[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 1)
        if len(opened) > MOST_DEPTH or total > MOST_VALUES:
            problem = too_deep() if total <= MOST_VALUES else _too_many("aliases")
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise UsageError(f"{source}:{line}: {problem}")


def too_deep() -> str:
    return f"the spec is nested more than {MOST_DEPTH} levels deep, which is the limit."


def check_references(data: dict[str, Any], source: str) -> None:
    """Count what `${...}` would expand to, without expanding it."""
    sizes: dict[tuple[str, ...], int] = {}

    def size(path: tuple[str, ...], value: object, depth: int) -> int:
        if depth > 2 * MOST_DEPTH:
            raise UsageError(f"{source}: through its references, {too_deep()}")
        if path not in sizes:
            sizes[path] = total = 1  # a circle is left for OmegaConf to name
            if isinstance(value, dict | list):
                items = value.items() if isinstance(value, dict) else enumerate(value)
                total += sum(size((*path, str(key)), item, depth + 1) for key, item in items)
            elif isinstance(value, str):
                total += len(value) // _CHARACTERS_PER_VALUE
                for dots, key in _REFERENCE.findall(value):
                    start = path[: -len(dots)] if dots else ()
                    total += size(*_follow(data, (*start, *re.findall(r"[\w\-]+", key))), depth + 1)
            sizes[path] = total
        return sizes[path]

    if size((), data, 0) > MOST_VALUES:
        raise UsageError(f"{source}: {_too_many('references')}")


def _follow(value: Any, path: tuple[str, ...]) -> tuple[tuple[str, ...], object]:
    """As much of `path` as there is, and what stands there."""
    for depth, key in enumerate(path):
        if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        elif isinstance(value, dict) and key in value:
            value = value[key]
        else:
            return (path[:depth], value) if isinstance(value, str) else (path, None)
    return path, value


def _too_many(what: str) -> str:
    return (
        f"with its {what} written out, the spec has more than the limit of {MOST_VALUES:,} values."
    )
