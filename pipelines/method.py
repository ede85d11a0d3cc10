"""The option `method` of the editing stages: an editor with its own options."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import model_validator

from retentia.components.editing.table import EDITORS, ENTRIES, Input
from retentia.components.models.precision import Dtype
from retentia.components.naming import Entry, Table
from retentia.orchestration import Named
from retentia.pipelines.choice import Choice

if TYPE_CHECKING:
    from retentia.components.data.examples import Example
    from retentia.components.editing.interface import Editor
    from retentia.components.training.reporting import Reporter


class Method(Choice):
    table = Table("editor", {name: Entry(x.editor, x.settings) for name, x in ENTRIES.items()})

    name: Annotated[str, Named(EDITORS)]
    inputs: tuple[Input, ...] = ()  # what a user's editor takes; a built-in one knows

    @model_validator(mode="after")
    def _with_inputs(self) -> Self:
        if self.name in ENTRIES:
            self.inputs = ENTRIES[self.name].inputs
        return self

    def build(
        self,
        model: Path,
        reporter: Reporter,
        seed: int,
        dtype: Dtype,
        generic: Sequence[Example],
        statistics: Path | None,
        hypernetwork: Path | None,
    ) -> Editor:
        """The editor, on a frozen copy of the model."""
        from retentia.components.editing.interface import Bench, Editor
        from retentia.components.models.folder import load_model, load_tokenizer

        create = self.table.find(self.name, Editor)
        arguments = [self.settings()] if self.name in ENTRIES else []
        options = {} if arguments else self.options
        try:
            inspect.signature(create).bind(None, *arguments, **options)
        except TypeError as error:
            raise ValueError(f"The options do not fit the editor '{self.name}': {error}.") from None
        loaded = load_model(model, device=reporter.device, dtype=dtype).requires_grad_(False)
        tokenizer = load_tokenizer(model)
        bench = Bench(loaded, tokenizer, reporter, seed, statistics, hypernetwork, tuple(generic))
        return create(bench, *arguments, **options)


def method_inputs(method: Method) -> tuple[Input, ...]:
    """The optional inputs that the editor takes. Stages that make only the others do not run."""
    return method.inputs
