"""A JSON Schema for specs, made from the stages' signatures, for editors to complete and check.

It requires no key, since a spec may inherit any. `plan` checks the rest.
"""

from collections.abc import Mapping
from typing import Any

from pydantic import PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from retentia.orchestration.spec.schema import ResourcesSection, Section, StageSection, TopSection
from retentia.orchestration.stages.catalogue import documentation, named_settings
from retentia.orchestration.stages.declaration import Named
from retentia.orchestration.stages.lookup import TARGET
from retentia.orchestration.stages.signature import Option, Signature, settings_options
from retentia.orchestration.sweeps.schema import (
    PruneSection,
    SearchSection,
    SweepSection,
    TestSection,
)

Schema = dict[str, Any]

_LATER = {"$ref": "#/definitions/later"}
_NULL = {"type": "null"}
_BY_NAME = "options-by-name"  # stands for a reference, which pydantic would try to follow
_ANNOTATIONS = ("description", "default")


def spec_schema(stages: Mapping[str, Signature]) -> Schema:
    search = _section(SearchSection, prune=_section(PruneSection))
    sweep = _section(SweepSection, search=search, test=_section(TestSection))
    names = [
        {"const": name, "description": documentation(each)[0]} for name, each in stages.items()
    ]
    uses = {"anyOf": [*names, {"type": "string", "pattern": f"^{TARGET.pattern}$"}]}
    stage = _section(StageSection, uses=uses, resources=_section(ResourcesSection))
    definitions: Schema = {
        "later": {
            "description": "A ${...} reference, or ??? for a value that an override must give.",
            "type": "string",
            "pattern": r"\$\{|^\?\?\?$",
        }
    }
    stage["allOf"] = [
        _where("uses", name, _stage_keys(name, signature, definitions))
        for name, signature in stages.items()
    ]
    for noun, classes in named_settings(stages.values()).items():
        cases = []
        for name, kind in classes.items():
            options = _options(settings_options(kind), kind, f"{_label(noun)}.{name}", definitions)
            cases.append(_where("name", name, {"options": _or_later(options)}))
        definitions[_label(noun)] = {"allOf": cases}
    by_name = {"type": "object", "additionalProperties": _or_later(stage)}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Retentia spec",
        **_section(TopSection, stages=by_name, sweep=sweep),
        "definitions": definitions,
    }


def _section(kind: type[Section], **own: Schema) -> Schema:
    """`own` takes the place of those fields that are checked apart from the model."""
    properties = {}
    for key, field in kind.model_json_schema()["properties"].items():
        notes = {name: field[name] for name in _ANNOTATIONS if name in field}
        properties[key] = _or_later((own.get(key) or _inner(field)) | notes, _NULL)
    return _closed(properties)


def _stage_keys(name: str, signature: Signature, definitions: Schema) -> Schema:
    many = {"type": ["string", "array"], "items": {"type": "string"}}
    inputs = {key: many if x.many else {"type": "string"} for key, x in signature.inputs.items()}
    options = _options(signature.options, signature, name, definitions)
    return {
        "needs": _or_later(_described(inputs, signature), _NULL),
        "with": _or_later(options, _NULL),
    }


def _options(
    options: Mapping[str, Option], owner: Signature | type, prefix: str, definitions: Schema
) -> Schema:
    schemas = {key: _option(each, f"{prefix}.{key}", definitions) for key, each in options.items()}
    return _described(schemas, owner)


def _described(schemas: Mapping[str, Schema], owner: Signature | type) -> Schema:
    notes = {key: {"description": text} for key, text in documentation(owner)[1].items()}
    return _closed({key: _or_later(each | notes.get(key, {})) for key, each in schemas.items()})


def _where(key: str, value: str, properties: Schema) -> Schema:
    return {
        "if": {"properties": {key: {"const": value}}, "required": [key]},
        "then": {"properties": properties},
    }


def _label(noun: str) -> str:
    return noun.replace(" ", "-")


def _option(option: Option, prefix: str, definitions: Schema) -> Schema:
    """The classes that it refers to join `definitions`, under names that begin with `prefix`."""
    schema = _pydantic_schema(option.adapter, f"#/definitions/{prefix}.{{model}}")
    for name, each in schema.pop("$defs", {}).items():
        definitions[f"{prefix}.{name}"] = _inner(each)
    is_plain = isinstance(option.default, str | int | float | None)
    return _inner(schema) | ({"default": option.default} if is_plain else {})


def _pydantic_schema(adapter: TypeAdapter[Any], references: str) -> Schema:
    try:
        return adapter.json_schema(ref_template=references, schema_generator=_Generator)
    except PydanticUserError:  # a type that JSON Schema cannot describe
        return {}


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        """A model that converts its input first may take a name alone."""
        described = super().model_schema(schema)
        for mark in getattr(schema["cls"].model_fields.get("name"), "metadata", ()):
            if isinstance(mark, Named) and mark.settings:
                described[_BY_NAME] = _label(mark.noun)
        validators = schema["cls"].__pydantic_decorators__.model_validators.values()
        if all(each.info.mode == "after" for each in validators):
            return described
        return {"anyOf": [described, described.get("properties", {}).get("name", {})]}


def _inner(schema: Schema) -> Schema:
    """Pydantic's schema in draft 7, with a reference allowed for each value within."""
    result = {k: v for k, v in schema.items() if k not in ("title", "required", "format")}
    for key in ("items", "additionalProperties"):
        if isinstance(result.get(key), dict):
            result[key] = _or_later(_inner(result[key]))
    if "prefixItems" in result:
        result["items"] = [_or_later(_inner(each)) for each in result.pop("prefixItems")]
    for key in ("anyOf", "oneOf"):  # without required keys, several may fit
        if key in result:
            result["anyOf"] = [_inner(each) for each in result.pop(key)]
    if _BY_NAME in result:
        result["allOf"] = [{"$ref": f"#/definitions/{result.pop(_BY_NAME)}"}]
    if "properties" in result:
        fields = result["properties"].items()
        result |= _closed({key: _or_later(_inner(each)) for key, each in fields})
    return result


def _closed(properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _or_later(schema: Schema, *others: Schema) -> Schema:
    notes = {key: schema[key] for key in _ANNOTATIONS if key in schema}
    rest = {key: value for key, value in schema.items() if key not in notes}
    return notes | {"anyOf": [rest, _LATER, *others]}
