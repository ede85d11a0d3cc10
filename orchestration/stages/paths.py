"""Finds the files and models among a stage's options, however deeply they are nested."""

import copy
import dataclasses
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from retentia.orchestration.stages.declaration import ModelSource

Convert = Callable[[Path | ModelSource, tuple[str, ...]], object]


def map_paths(value: Any, convert: Convert, where: tuple[str, ...] = ()) -> Any:
    """A copy of `value` with `convert(found, where)` in place of each path and model."""
    if isinstance(value, Path | ModelSource):
        return convert(value, where)
    if isinstance(value, dict):
        return {key: map_paths(item, convert, (*where, str(key))) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        items = [map_paths(item, convert, (*where, str(at))) for at, item in enumerate(value)]
        return getattr(value, "_make", type(value))(items)  # _make: a named tuple
    if (fields := fields_of(value)) is not None:
        changed = copy.copy(value)
        for name, item in map_paths(fields, convert, where).items():
            object.__setattr__(changed, name, item)
        return changed
    return value


def fields_of(value: object) -> dict[str, Any] | None:
    """The fields of a dataclass or a pydantic model; None for anything else."""
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def as_json(value: Any, convert: Callable[[Any], object], *, ordered: bool = False) -> Any:
    """`value` as JSON data. `convert` gives that of paths, models and whatever else is not.

    For keys, `ordered` turns mappings into pairs, since a stage can see their order.
    """
    inner = partial(as_json, convert=convert, ordered=ordered)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        pairs = [[str(key), inner(item)] for key, item in value.items()]
        return {"pairs": pairs} if ordered else dict(pairs)
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(inner, value), key=repr)
    if not isinstance(value, ModelSource) and (fields := fields_of(value)) is not None:
        return {name: inner(item) for name, item in fields.items()}
    return convert(value)
