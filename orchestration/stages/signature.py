"""Reads a stage's signature as its schema."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from retentia.orchestration.errors import UsageError, suggest
from retentia.orchestration.stages.declaration import ATTRIBUTE, Declaration, Named
from retentia.orchestration.stages.lookup import load_function

REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class Input:
    many: bool  # list[Path]
    required: bool


@dataclass(frozen=True)
class Option:
    annotation: Any
    default: Any  # REQUIRED where there is none
    adapter: TypeAdapter[Any]

    @property
    def named(self) -> Named | None:
        marks = getattr(self.annotation, "__metadata__", ())
        return next((mark for mark in marks if isinstance(mark, Named)), None)

    def validate(self, value: object) -> object:
        """The value as the stage will receive it, or a `ValueError` that says what is wrong."""
        try:
            checked = self.adapter.validate_python(value)
        except ValidationError as error:
            raise ValueError(_describe(error, value)) from None
        if isinstance(value, bool) and not isinstance(checked, bool):
            raise ValueError(f"should be a number, but is {str(value).lower()}.")
        if value == "" and isinstance(checked, Path):
            raise ValueError("should be a path, but is empty.")
        return checked


@dataclass(frozen=True)
class Signature:
    target: str  # module:function
    function: Callable[..., None]
    declaration: Declaration
    inputs: Mapping[str, Input]
    options: Mapping[str, Option]


@cache
def read_signature(target: str) -> Signature:
    function = load_function(target)
    try:
        hints = get_type_hints(function, include_extras=True)
    except (NameError, TypeError) as error:
        raise UsageError(f"the annotations of {target} cannot be read: {error}.") from None
    parameters = list(inspect.signature(function).parameters.values())
    if not parameters or parameters[0].kind is inspect.Parameter.KEYWORD_ONLY:
        raise UsageError(f"{target} must take the context as its first parameter.")
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        raise UsageError(f"{target} must be a plain function, without 'async' or 'yield'.")

    inputs, options = {}, {}
    for parameter in parameters[1:]:
        place = f"parameter '{parameter.name}' of {target}"
        if parameter.kind is parameter.KEYWORD_ONLY:
            annotation = hints.get(parameter.name, Any)
            options[parameter.name] = _option(annotation, parameter.default, place)
        elif parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            inputs[parameter.name] = _input(hints.get(parameter.name, Path), parameter, place)
        else:
            raise UsageError(f"{place} cannot be set by name. Name every input and option.")
    return Signature(target, function, getattr(function, ATTRIBUTE), inputs, options)


def _option(annotation: Any, default: Any, place: str) -> Option:
    try:
        return Option(annotation, default, TypeAdapter(annotation))
    except PydanticUserError:
        raise UsageError(f"{place} has the type {annotation}, which YAML cannot give.") from None


def _input(annotation: Any, parameter: inspect.Parameter, place: str) -> Input:
    many = annotation in (list[Path], list[Path] | None)
    if not many and annotation not in (Path, Path | None):
        raise UsageError(
            f"{place} stands before '*', so it is an input and must be a Path or list[Path]. "
            "Put options after '*'."
        )
    return Input(many, required=parameter.default is REQUIRED)


def _describe(error: ValidationError, value: object) -> str:
    first = error.errors()[0]
    within = [str(part) for part in first["loc"]] if isinstance(value, dict | list) else []
    place = f"at {'.'.join(within)} " if within else ""
    problem = (
        first["msg"].removeprefix("Input ").removeprefix("Value error, ").partition(", una")[0]
    )
    if first["type"] == "path_type":
        problem = "should be a path"
    text = f"{place}{problem[0].lower()}{problem[1:]}, but is {first['input']!r:.80}."
    if first["type"] in ("string_type", "path_type") and isinstance(first["input"], int | float):
        return f"{text} Put it in quotes to make it text."
    if first["type"] == "literal_error":
        choices = first.get("ctx", {}).get("expected", "").split("'")[1::2]
        hint = suggest(first["input"], choices)
        return f"{text} {hint}" if hint.startswith("Did") else text
    return text
