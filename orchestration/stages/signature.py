"""Reads a stage's signature as its schema."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import repeat
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints, is_typeddict

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from retentia.orchestration.errors import UsageError, suggest
from retentia.orchestration.redaction import SECRETS
from retentia.orchestration.stages.declaration import ATTRIBUTE, Declaration, ModelSource, Named
from retentia.orchestration.stages.lookup import load_function
from retentia.orchestration.stages.paths import fields_of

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

    def validate(self, value: object) -> object:
        """The value as the stage will receive it, or a `ValueError` that says what is wrong."""
        try:
            checked = self.adapter.validate_python(value, extra="forbid")
        except ValidationError as error:
            raise ValueError(_describe(error, value)) from None
        except Exception as error:  # from a validator of the user's own
            raise ValueError(f"was refused: {type(error).__name__}: {error}") from None
        _refuse_lax_readings(value, checked)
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
    SECRETS.scan_environment()  # its module may have loaded a `.env`
    try:
        hints = get_type_hints(function, include_extras=True)
    except (NameError, TypeError) as error:
        raise UsageError(f"the annotations of {target} cannot be read: {error}.") from None
    parameters = list(inspect.signature(function).parameters.values())
    first = parameters[0] if parameters else None
    if not first or first.kind is first.KEYWORD_ONLY or hints.get(first.name) in (Path, list[Path]):
        raise UsageError(f"{target} must take the context as its first parameter.")
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        raise UsageError(f"{target} must be a plain function, without 'async' or 'yield'.")

    declaration = getattr(function, ATTRIBUTE)
    inputs, options = {}, {}
    for parameter in parameters[1:]:
        place = f"parameter '{parameter.name}' of {target}"
        if parameter.kind is parameter.KEYWORD_ONLY:
            annotation = hints.get(parameter.name, Any)
            options[parameter.name] = _option(annotation, parameter.default, place)
        elif parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            inputs[parameter.name] = _input(hints.get(parameter.name, Path), parameter, place)
        elif parameter.kind is parameter.VAR_KEYWORD and declaration.settings:
            further = settings_options(declaration.settings).items()
            options |= {name: option for name, option in further if name not in options}
        else:
            raise UsageError(f"{place} cannot be set by name. Name every input and option.")
    for name in declaration.on_demand:
        if name not in inputs:
            raise UsageError(
                f"@stage(on_demand=...) of {target} names '{name}', which is not one of its "
                f"inputs. {suggest(name, inputs)}"
            )
    return Signature(target, function, declaration, inputs, options)


def settings_options(kind: type) -> dict[str, Option]:
    """The fields of a dataclass as options, bar those that it lists as `fixed`."""
    hints, options = get_type_hints(kind, include_extras=True), {}
    for field in dataclasses.fields(kind):
        default = field.default_factory() if callable(field.default_factory) else field.default
        default = REQUIRED if default is dataclasses.MISSING else default
        if field.init and field.name not in getattr(kind, "fixed", ()):
            place = f"field '{field.name}' of {kind.__name__}"
            options[field.name] = _option(hints[field.name], default, place)
    return options


def selections(annotation: Any, value: Any) -> Iterator[tuple[Named, str]]:
    """Each text within `value` that its annotation marks as `Named`.

    A model whose fields imply further code gives those pairs from its method `further_code`.
    """
    origin, arguments = get_origin(annotation), get_args(annotation)
    inner: Iterable[tuple[Any, Any]] = ()
    if origin is Annotated:
        if isinstance(value, str):
            yield from ((mark, value) for mark in arguments[1:] if isinstance(mark, Named))
        inner = [(arguments[0], value)]
    elif origin in (Union, UnionType):
        inner = [(argument, value) for argument in arguments]
    elif (fields := fields_of(value)) is not None or is_typeddict(annotation):
        hints = get_type_hints(annotation if fields is None else type(value), include_extras=True)
        inner = [(hints.get(name), item) for name, item in (fields or value or {}).items()]
        yield from getattr(value, "further_code", tuple)()
    elif isinstance(value, dict) and len(arguments) == 2:
        inner = [each for pair in value.items() for each in zip(arguments, pair, strict=True)]
    elif isinstance(value, list | tuple | set | frozenset) and arguments:
        alike = len(arguments) == 1 or arguments[-1] is Ellipsis
        inner = zip(repeat(arguments[0]) if alike else arguments, value, strict=False)
    for each in inner:
        yield from selections(*each)


def _refuse_lax_readings(given: object, checked: object) -> None:
    """Pydantic would take true for 1, and an empty path for the current folder."""
    checked = fields_of(checked) or checked
    if isinstance(given, bool) and not isinstance(checked, bool):
        raise ValueError(f"should be a number, but is {str(given).lower()}.")
    if given == "" and isinstance(checked, Path):
        raise ValueError("should be a path, but is empty.")
    if isinstance(given, list) and isinstance(checked, list | tuple):
        for pair in zip(given, checked, strict=False):
            _refuse_lax_readings(*pair)
    elif isinstance(given, dict) and isinstance(checked, dict):
        for key in given.keys() & checked.keys():
            _refuse_lax_readings(given[key], checked[key])


def _mixes_path_and_text(annotation: Any) -> bool:
    arguments = get_args(annotation)
    if get_origin(annotation) in (Union, UnionType) and str in arguments:
        return Path in arguments or ModelSource in arguments
    return any(map(_mixes_path_and_text, arguments))


def _option(annotation: Any, default: Any, place: str) -> Option:
    if _mixes_path_and_text(annotation):
        raise UsageError(f"{place} would arrive as text, so no file enters the key. Leave out str.")
    if isinstance(default, FieldInfo):
        raise UsageError(f"{place} has Field as its default. Write Annotated[TYPE, Field(...)].")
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
    if first["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return f"has no key '{'.'.join(within)}'. Check its spelling."
    place = f"at {'.'.join(within)} " if within else ""
    problem = (
        first["msg"].removeprefix("Input ").removeprefix("Value error, ").partition(", una")[0]
    )
    if first["type"] == "value_error" and isinstance(first["input"], dict):
        return f"{place}was refused: {first['ctx']['error']}".rstrip(".") + "."  # says it all
    if first["type"] == "path_type":
        problem = "should be a path"
    text = f"{place}{problem[0].lower()}{problem[1:]}, but is {first['input']!r:.80}."
    if first["type"] in ("string_type", "path_type") and isinstance(first["input"], int | float):
        return f"{text} Put it in quotes to make it text; in a shell, \"key='text'\"."
    if first["type"] == "literal_error":
        choices = first.get("ctx", {}).get("expected", "").split("'")[1::2]
        hint = suggest(first["input"], choices)
        return f"{text} {hint}" if hint.startswith("Did") else text
    return text
