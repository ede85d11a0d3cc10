"""The keys of a spec, and the checks that need no stage's code."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from retentia.orchestration.errors import suggest
from retentia.orchestration.redaction import SECRETS
from retentia.orchestration.spec.document import Document, resolve
from retentia.orchestration.spec.yaml_text import KeyPath, dump

_STAGE_NAME = re.compile(r"\w[\w\-]*")
_SPAN = r"^([1-9][0-9]*(\.[0-9]+)?|0\.0*[1-9][0-9]*) ?[smhd]$"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]


class Section(BaseModel):
    """A mapping in a spec. Each field's description completes "must be ..." in messages."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class ResourcesSection(Section):
    cpu: Annotated[_Number, Field(ge=0.001)] | Literal["auto"] | None = Field(
        None, description="a number above zero, or auto"
    )
    gpu: Annotated[_Number, Field(ge=0)] | Literal["auto"] | None = Field(
        None, description="a whole number, a fraction below one, or auto"
    )
    workers: int = Field(1, ge=1, strict=True, description="a whole number, one or more")


class StageSection(Section):
    uses: str | None = Field(None, description="a stage's name, or module:function")
    stored: str | None = Field(None, alias="from", description="RUN/STAGE")
    needs: dict[str, str | list[str]] = Field(
        {}, description="a mapping from each input to a stage or a list of stages"
    )
    options: dict[str, Any] = Field({}, alias="with", description="a mapping of options")
    resources: dict[str, Any] = Field({}, description="a mapping such as {cpu: 2, gpu: auto}")
    retries: int = Field(0, ge=0, strict=True, description="a whole number, zero or more")

    timeout: Annotated[_Number, Field(gt=0)] | Annotated[str, Field(pattern=_SPAN)] | None = Field(
        None, description="seconds, or a span such as 90s, 30m, 12h or 2d"
    )

    def timeout_seconds(self) -> float | None:
        if isinstance(self.timeout, str):
            return float(self.timeout[:-1]) * _SECONDS[self.timeout[-1]]
        return self.timeout

    def needed(self) -> list[str]:
        values = self.needs.values()
        return [name for value in values for name in ([value] if isinstance(value, str) else value)]


class TopSection(Section):
    # These two are gone once the files are merged. They are here for hints and the JSON Schema.
    extends: str | None = Field(None, description="a spec's file, or a shipped spec's name")
    without: list[str] = Field([], description="a list of inherited keys to drop")
    name: str | None = Field(None, min_length=1, max_length=200, description="a short text")
    vars: dict[str, Any] = Field({}, description="a mapping of variables")
    stages: dict[str, Any] = Field(min_length=1, description="a mapping of one or more stages")
    sweep: Any = None


SectionType = TypeVar("SectionType", bound=Section)


@dataclass(frozen=True)
class Spec:
    """One trial's spec, resolved. Every stage comes after those that it needs."""

    document: Document
    name: str
    resolved: Mapping[str, Any]
    stages: Mapping[str, StageSection]

    def text(self) -> str:
        return dump(SECRETS.hide_in(self.resolved))


def check_spec(document: Document) -> Spec:
    resolved = resolve(document)
    top = read_section(TopSection, resolved, document, ())
    stages = {name: _read_stage(name, data, document) for name, data in top.stages.items()}
    order = _in_order(stages, document)
    name = top.name or document.file.stem
    return Spec(document, name, resolved, {stage: stages[stage] for stage in order})


def read_section(
    kind: type[SectionType], data: object, document: Document, path: KeyPath
) -> SectionType:
    """Validate the mapping at `path`. A key without a value counts as absent."""
    place = f"'{'.'.join(path)}'" if path else "the spec"
    fields = {field.alias or name: field for name, field in kind.model_fields.items()}
    if not isinstance(data, dict):
        problem = f"{place} must be a mapping with keys from: {', '.join(fields)}."
        raise document.value_error(path, problem)
    for key in data:
        if key not in fields:
            problem = f"unknown key '{key}' in {place}. {suggest(key, fields)}"
            raise document.key_error((*path, key), problem)
    try:
        return kind.model_validate({key: item for key, item in data.items() if item is not None})
    except ValidationError as error:
        key = str(error.errors()[0]["loc"][0])
        found = "it is missing" if data.get(key) is None else f"found {data[key]!r:.80}"
        problem = f"'{key}' in {place} must be {fields[key].description}; {found}."
        raise document.value_error((*path, key), problem) from None


def _read_stage(name: str, data: object, document: Document) -> StageSection:
    path = ("stages", name)
    if not _STAGE_NAME.fullmatch(name):
        problem = f"'{name}' cannot name a stage. Use letters, digits, '_' and '-'."
        raise document.key_error(path, problem)
    stage = read_section(StageSection, data, document, path)
    if (stage.uses is None) == (stage.stored is None):
        problem = f"stage '{name}' needs exactly one of 'uses: STAGE' and 'from: RUN/STAGE'."
        raise document.key_error(path, problem + _hint_on_source(name, document))
    if stage.stored is not None and (stage.needs or stage.options):
        problem = f"stage '{name}' takes a stored output as it is. Remove 'needs' and 'with'."
        raise document.key_error(path, problem)
    return stage


def _hint_on_source(name: str, document: Document) -> str:
    """In a spec that extends another, the cause may lie in what is inherited."""
    sourced = [
        stage
        for stage in document.data["stages"]
        if any(("stages", stage, key) in document.inherited for key in ("uses", "from"))
    ]
    if name in sourced:
        return f" One of them is inherited; drop it with 'without: [stages.{name}]'."
    return f" Is it meant to be an inherited stage? {suggest(name, sourced)}" if sourced else ""


def _in_order(stages: Mapping[str, StageSection], document: Document) -> Iterable[str]:
    """The order of the file, where that already has each stage after its inputs."""
    graph = {name: stage.needed() for name, stage in stages.items()}
    seen: set[str] = set()
    ordered = True
    for name, needed in graph.items():
        for other in needed:
            if other not in stages:
                hint = suggest(other, [known for known in stages if known != name])
                problem = f"stage '{name}' needs '{other}', which is not in this spec. {hint}"
                raise document.key_error(("stages", name, "needs"), problem)
        ordered = ordered and seen.issuperset(needed)
        seen.add(name)
    try:
        return graph if ordered else list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        cycle = error.args[1]
        problem = f"the stages form a cycle: {' -> '.join(cycle)}. Remove one of these needs."
        raise document.key_error(("stages", cycle[0], "needs"), problem) from None
