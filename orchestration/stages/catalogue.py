"""All named stages, editors, mixers and the like, and their options in words for users."""

import dataclasses
import inspect
import json
import pkgutil
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import docstring_parser
from pydantic import BaseModel

from retentia.orchestration.errors import UsageError
from retentia.orchestration.stages.declaration import ModelSource, Named, shipped_file
from retentia.orchestration.stages.lookup import built_in_stages, installed_plugins, plugin_target
from retentia.orchestration.stages.paths import as_json
from retentia.orchestration.stages.signature import (
    REQUIRED,
    Option,
    Signature,
    read_signature,
    settings_options,
)


def named_stages() -> tuple[dict[str, Signature], list[str]]:
    """The built-in and installed stages, and a message for each installed one that is unusable."""
    found = {name: read_signature(target) for name, target in built_in_stages().items()}
    problems = list(installed_plugins().unreadable)
    for name in installed_plugins().stages:
        try:
            found[name] = read_signature(plugin_target(name))
        except UsageError as error:
            problems.append(str(error))
    return found, problems


def named_settings(stages: Iterable[Signature]) -> dict[str, dict[str, type]]:
    """The settings classes of all that the stages' options can name, by noun and name."""
    annotations = (option.annotation for each in stages for option in each.options.values())
    return {
        mark.noun: {name: pkgutil.resolve_name(x) for name, x in mark.settings.items()}
        for annotation in annotations
        for mark in _marks(annotation)
        if mark.settings
    }


def _marks(annotation: Any, within: tuple[type, ...] = ()) -> Iterator[Named]:
    if isinstance(annotation, Named):
        yield annotation
    inner = get_args(annotation)
    is_model = not inner and isinstance(annotation, type) and issubclass(annotation, BaseModel)
    if is_model and annotation not in within:
        hints = get_type_hints(annotation, include_extras=True)
        inner, within = tuple(hints[x] for x in annotation.model_fields), (*within, annotation)
    for each in inner:
        yield from _marks(each, within)


Table = tuple[list[str], list[tuple[str, ...]]]  # headings and rows


def documentation(documented: Signature | type) -> tuple[str, dict[str, str]]:
    """The docstring of a stage or a settings class, and apart from it each parameter's meaning.

    A class inherits the meanings that its parents give, and a stage those of its `settings`.
    """
    if isinstance(documented, Signature):
        owners = [documented.function, *inspect.getmro(documented.declaration.settings or object)]
    else:
        owners = list(documented.__mro__)
    parsed = [docstring_parser.parse(owner.__doc__ or "") for owner in owners]
    entries = (entry for each in reversed(parsed) for entry in each.params)
    meanings = {x.arg_name: " ".join((x.description or "").split()) for x in entries}
    return (parsed[0].description or "").strip(), meanings


def parameter_tables(signature: Signature) -> list[Table]:
    """One of the inputs and one of the options, if it has any."""
    meanings = documentation(signature)[1]
    inputs: list[tuple[str, ...]] = [
        (
            key,
            ("stages" if each.many else "stage") + ("" if each.required else ", optional"),
            meanings.get(key, ""),
        )
        for key, each in signature.inputs.items()
    ]
    tables = [
        (["needs", "takes", "meaning"], inputs),
        _option_table("with", signature.options, meanings),
    ]
    return [table for table in tables if table[1]]


def settings_tables(kind: type) -> list[Table]:
    """That of a settings class's options, if it has any."""
    options = settings_options(kind)
    return [_option_table("options", options, documentation(kind)[1])] if options else []


def _option_table(key: str, options: Mapping[str, Option], meanings: Mapping[str, str]) -> Table:
    return [key, "type", "default", "meaning"], [
        (name, _type_name(each.annotation), _default(each.default), meanings.get(name, ""))
        for name, each in options.items()
    ]


def _type_name(annotation: Any, within: tuple[type, ...] = ()) -> str:
    """A class with fields is spelled out, unless it lies `within` itself."""
    inner = partial(_type_name, within=within)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        tables = [mark.table for mark in arguments[1:] if isinstance(mark, Named)]
        return " | ".join([*tables[0], "module:name"]) if tables else inner(arguments[0])
    if origin is Literal:
        return " | ".join(map(str, arguments))
    if origin in (Union, type(int | str)):
        return " | ".join(map(inner, arguments))
    if origin is not None:
        return f"{origin.__name__}[{', '.join(map(inner, arguments))}]"
    if annotation not in within and (names := _field_names(annotation)):
        hints = get_type_hints(annotation, include_extras=True)
        fields = (f"{name}: {_type_name(hints[name], (*within, annotation))}" for name in names)
        return f"{{{', '.join(fields)}}}"
    return "null" if annotation is type(None) else getattr(annotation, "__name__", "...")


def _field_names(kind: Any) -> list[str]:
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return list(kind.model_fields)
    has_fields = dataclasses.is_dataclass(kind) and kind is not ModelSource
    return [field.name for field in dataclasses.fields(kind)] if has_fields else []


def _default(value: object) -> str:
    if value is REQUIRED:
        return "required"
    if isinstance(value, Path) and value.is_relative_to(shipped_file("")):
        return f"shipped {value.relative_to(shipped_file(''))}"
    return str(value) if isinstance(value, str | Path) else json.dumps(as_json(value, str))
