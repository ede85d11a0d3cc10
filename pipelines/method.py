"""The option `method` of the editing stages: an editor with its own options."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import model_validator

from retentia.components.editing.table import EDITORS, ENTRIES, Input
from retentia.components.optimizers.table import OPTIMIZERS
from retentia.orchestration import Named
from retentia.pipelines.choice import Choice, named
from retentia.pipelines.optimizer import OptimizerChoice

if TYPE_CHECKING:
    from retentia.components.editing.interface import Bench, Editor


class Method(Choice):
    table = EDITORS

    name: Annotated[str, named(EDITORS)]
    inputs: tuple[Input, ...] = ()  # what a user's editor takes; a built-in one knows

    @model_validator(mode="after")
    def _with_inputs(self) -> Self:
        if self.name in ENTRIES:
            self.inputs = ENTRIES[self.name].inputs
        return self

    def settings(self) -> object:
        if "keys" in self.options and self.name in ("structural", "keyed"):
            raise ValueError(
                "the option 'keys' is gone. `keys: fitted` is now the editor 'keyed', and "
                "`keys: trained` the editor 'structural'. Name that editor, and remove `keys`"
            )
        if optimizer := self.options.get("optimizer"):
            self.options["optimizer"] = OptimizerChoice.model_validate(optimizer).model_dump()
        return super().settings()

    def further_code(self) -> Iterator[tuple[Named, str]]:
        """What a built-in editor finds by name, and what must enter the key beside it."""
        if self.name not in ENTRIES:
            return
        settings = self.settings()
        for code in (ENTRIES[self.name].rehearser, getattr(settings, "write_class", None)):
            if code:
                yield Named({self.name: code}), self.name
        if optimizer := getattr(settings, "optimizer", None):
            yield Named(OPTIMIZERS.code), optimizer.name

    def build(self, bench: Bench) -> Editor:
        from retentia.components.editing.interface import Editor

        create = self.table.find(self.name, Editor)
        if self.name in ENTRIES:
            rehearser = ENTRIES[self.name].rehearser
            further = [pkgutil.resolve_name(rehearser)] if rehearser else []
            return create(bench, self.settings(), *further)
        try:
            inspect.signature(create).bind(bench, **self.options)
        except TypeError as error:
            raise ValueError(f"The options do not fit the editor '{self.name}': {error}.") from None
        return create(bench, **self.options)


def method_inputs(method: Method) -> tuple[Input, ...]:
    """The optional inputs that the editor takes. Stages that make only the others do not run."""
    return method.inputs
