"""The option `environment` of the experience stages: an environment with its own options."""

import json
import pkgutil
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, JsonValue, TypeAdapter, ValidationError, model_validator

from retentia.components.families.experience.interface import ENVIRONMENTS, Environment
from retentia.orchestration import Named, without_secrets
from retentia.pipelines.choice import cause_of

_MEMBERS = ("instructions", "turns", "build", "start")


class EnvironmentChoice(BaseModel):
    """A spec may give the name alone."""

    model_config = ConfigDict(extra="forbid")

    name: Annotated[str, Named(ENVIRONMENTS)]
    options: dict[str, JsonValue] = {}
    files: Path | None = None  # what the environment reads; their content enters the key

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: object) -> object:
        return {"name": given} if isinstance(given, str) else given

    @property
    def label(self) -> str:
        options = json.dumps(without_secrets(self.options), sort_keys=True)  # it is stored
        return f"{self.name} {options}".removesuffix(" {}")

    def create(self) -> Environment:
        module, _, name = ENVIRONMENTS.get(self.name, self.name).partition(":")
        kind: Any = getattr(pkgutil.resolve_name(module), name, None)
        wanted = f"Name a dataclass with the members {', '.join(_MEMBERS)}."
        if not (isinstance(kind, type) and is_dataclass(kind)):
            raise ValueError(f"'{self.name}' is no environment. {wanted}")
        environment = self._with_options(kind)
        if missing := [member for member in _MEMBERS if not hasattr(environment, member)]:
            raise ValueError(f"The environment '{self.name}' has no '{missing[0]}'. {wanted}")
        if environment.turns < 1:
            raise ValueError(f"The environment '{self.name}' allows no turn. Give it 1 or more.")
        return environment

    def _with_options(self, kind: Any) -> Environment:
        if "files" in self.options:
            raise ValueError("Give the environment's `files` beside its `options`, not in them.")
        known = [field.name for field in fields(kind)]
        given = {**self.options, **({"files": self.files} if self.files else {})}
        if unknown := [name for name in given if name not in known]:
            raise ValueError(
                f"The environment '{self.name}' has no option '{unknown[0]}'. "
                f"Its options are: {', '.join(known) or 'none'}."
            )
        try:
            return TypeAdapter(kind).validate_python(given)
        except ValidationError as error:
            first = error.errors()[0]
            option = f", option '{first['loc'][0]}'" if first["loc"] else ""
            cause = cause_of(error)
            raise ValueError(f"The environment '{self.name}'{option}: {cause}.") from None
