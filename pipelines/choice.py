"""An option that picks a class from a table, with that class's own options."""

from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict, JsonValue, TypeAdapter, ValidationError, model_validator

from retentia.components.naming import Chosen, Table, option_names
from retentia.orchestration import Named


def named(table: Table) -> Named:
    """The mark of a `Choice`'s name."""
    return Named(table.code, {name: x.settings for name, x in table.entries.items()}, table.noun)


def cause_of(error: ValidationError) -> str:
    """The first fault in plain words, without a full stop."""
    return error.errors()[0]["msg"].removeprefix("Value error, ").rstrip(".")


class Choice(BaseModel):
    """A spec may give the name alone. A subclass sets `table`, and marks `name` with `named`."""

    model_config = ConfigDict(extra="forbid")
    table: ClassVar[Table]

    name: str
    options: dict[str, JsonValue] = {}

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: object) -> object:
        return {"name": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _with_defaults(self) -> Self:
        """Written out, so that a default and the same value given make one key."""
        if self.name in self.table.entries:
            settings = self.settings()
            values = TypeAdapter(type(settings)).dump_python(settings, mode="json")
            self.options = {name: values[name] for name in option_names(type(settings))}
        return self

    def chosen(self) -> Chosen:
        return Chosen(self.name, self.options)

    def settings(self) -> object:
        """Of an entry in the table."""
        kind = self.table.settings_class(self.name, self.options)
        try:
            return TypeAdapter(kind).validate_python(self.options)
        except ValidationError as error:
            first = error.errors()[0]
            option = f"option '{first['loc'][0]}' of " if first["loc"] else ""
            cause = cause_of(error)
            raise ValueError(f"{option}the {self.table.noun} '{self.name}': {cause}") from None
