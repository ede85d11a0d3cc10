"""Tables of classes from which a spec picks one by name, and their settings. No torch here."""

import math
import operator
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, Literal, get_args, get_origin


@dataclass(frozen=True)
class Entry:
    """A class and its settings dataclass, each as `module:name`."""

    code: str
    settings: str


def entry(module: str, name: str, settings: str | None = None) -> Entry:
    """A class in `components`, whose settings lie beside it in `<module>_settings`."""
    module = f"retentia.components.{module}"
    return Entry(f"{module}:{name}", f"{module}_settings:{settings or name}Settings")


@dataclass(frozen=True)
class Chosen:
    """A name in a table or a user's `module:name`, with its options."""

    name: str
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Table:
    noun: str  # what its entries are, for messages
    entries: Mapping[str, Entry]

    @property
    def code(self) -> dict[str, str]:
        return {name: each.code for name, each in self.entries.items()}

    def settings_class(self, name: str, options: Mapping[str, Any]) -> Any:
        """Raises ValueError if it lacks one of the options."""
        kind = pkgutil.resolve_name(self.entries[name].settings)
        known = option_names(kind)
        if unknown := [option for option in options if option not in known]:
            others = f"Its options are {', '.join(known)}" if known else "It has none"
            if near := get_close_matches(unknown[0], known, n=1, cutoff=0.8):
                others = f"Did you mean '{near[0]}'? {others}"
            problem = f"the {self.noun} '{name}' has no option '{unknown[0]}'"
            raise ValueError(f"{problem}{self._owners(unknown[0])}. {others}")
        return kind

    def settings(self, chosen: Chosen) -> Any:
        """None for a user's class, which takes its options as keyword arguments."""
        if chosen.name not in self.entries:
            return None
        options = {k: tuple(v) if isinstance(v, list) else v for k, v in chosen.options.items()}
        return self.settings_class(chosen.name, options)(**options)

    def find(self, name: str, parent: type) -> Any:
        """The class, which must be a subclass of `parent`."""
        if name not in self.entries and ":" not in name:
            raise ValueError(
                f"There is no {self.noun} '{name}'. Use {', '.join(self.entries)} or module:name."
            )
        module, _, attribute = self.code.get(name, name).partition(":")
        kind = getattr(pkgutil.resolve_name(module), attribute, None)
        if not (isinstance(kind, type) and issubclass(kind, parent)):
            raise ValueError(
                f"'{name}' is no {self.noun}. "
                f"Name a subclass of {parent.__module__}.{parent.__name__}."
            )
        return kind

    def build(self, chosen: Chosen, parent: type, *arguments: object) -> Any:
        kind, settings = self.find(chosen.name, parent), self.settings(chosen)
        if settings is None:
            return kind(*arguments, **chosen.options)
        return kind(*arguments, settings)

    def _owners(self, option: str) -> str:
        kinds = {name: pkgutil.resolve_name(x.settings) for name, x in self.entries.items()}
        owners = [f"'{name}'" for name, kind in kinds.items() if option in option_names(kind)]
        return f", which belongs to {', '.join(owners)}" if owners else ""


def option_names(kind: Any) -> list[str]:
    """The fields of a settings class that users set."""
    return [each.name for each in fields(kind) if each.name not in getattr(kind, "fixed", ())]


class Bounds:
    """Marks the type of a finite number with its limits: `ge`, `gt`, `le` or `lt`."""

    def __init__(self, wanted: str, **limits: float) -> None:
        self.wanted, self.limits = wanted, limits

    def allow(self, value: float) -> bool:
        limits = self.limits.items()
        return math.isfinite(value) and all(getattr(operator, x)(value, y) for x, y in limits)

    def __get_pydantic_core_schema__(self, source: object, handler: Any) -> object:
        """So a spec's value is refused at its own line, and the JSON Schema has the limits."""
        return handler(source) | self.limits


Count = Annotated[int, Bounds("a whole number above 0", ge=1)]
CountOrZero = Annotated[int, Bounds("a whole number, 0 or more", ge=0)]
Finite = Annotated[float, Bounds("a finite number")]
Positive = Annotated[float, Bounds("a finite number above 0", gt=0)]
Weight = Annotated[float, Bounds("a finite number, 0 or more", ge=0)]
Share = Annotated[float, Bounds("a share from 0 to 1", ge=0, le=1)]
PositiveShare = Annotated[float, Bounds("a share above 0, up to 1", gt=0, le=1)]


@dataclass(frozen=True)
class Settings:
    """Refuses a value that its field's `Bounds` or `Literal` rules out, in a notebook too."""

    fixed: ClassVar[tuple[str, ...]] = ()  # inherited fields that are no options of this class

    def __post_init__(self) -> None:
        for each in fields(self):
            if (value := getattr(self, each.name)) is None:
                continue
            if get_origin(each.type) is Literal and value not in (choices := get_args(each.type)):
                raise ValueError(f"{each.name} cannot be '{value}'. Use {' or '.join(choices)}.")
            for kind in (each.type, *get_args(each.type)):  # the latter for `Count | None`
                for mark in getattr(kind, "__metadata__", ()):
                    if not mark.allow(value):
                        raise ValueError(f"{each.name} cannot be {value}. Give {mark.wanted}.")
