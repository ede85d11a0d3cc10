"""`stages` and `schema`."""

import json
from pathlib import Path

from retentia.orchestration.cli import text
from retentia.orchestration.stages.catalogue import (
    Table,
    documentation,
    named_settings,
    named_stages,
    parameter_tables,
    settings_tables,
)
from retentia.orchestration.stages.lookup import built_in_stages, installed_plugins, target_of
from retentia.orchestration.stages.signature import Signature, read_signature


def stages(name: str | None) -> None:
    """A name may be a stage's, or that of several other things: `cms` is an editor and a mixer."""
    if name is None:
        _list_all()
        return
    others = {}
    if ":" not in name and name not in built_in_stages():
        others = named_settings(named_stages()[0].values())
    kinds = {noun: classes[name] for noun, classes in others.items() if name in classes}
    for noun, kind in kinds.items():
        _describe(f"{name} ({noun})", documentation(kind)[0], settings_tables(kind))
    if kinds and name not in installed_plugins().stages:
        return
    further = [each for classes in others.values() for each in classes]
    signature = read_signature(target_of(name, Path.cwd(), further))
    _describe(name, documentation(signature)[0], parameter_tables(signature))
    declared = signature.declaration
    text.console().print(f"resources: cpu {declared.cpu}, gpu {declared.gpu}")


def _list_all() -> None:
    out, found = text.console(), _usable_stages()
    rows = [(name, documentation(each)[0].partition("\n")[0]) for name, each in found.items()]
    out.print(text.table(["stage", "does"], rows))
    others = [(noun, ", ".join(x)) for noun, x in sorted(named_settings(found.values()).items())]
    out.print("", text.table(["options can name", "which `retentia stages NAME` explains"], others))


def _describe(title: str, description: str, tables: list[Table]) -> None:
    out = text.console()
    out.print(text.plain(title, "bold"))
    out.print(text.plain(description))
    for headings, rows in tables:
        out.print("", text.table(headings, rows))
    out.print()


def schema() -> None:
    from retentia.orchestration.json_schema import spec_schema

    print(json.dumps(spec_schema(_usable_stages()), indent=1))


def _usable_stages() -> dict[str, Signature]:
    found, problems = named_stages()
    for problem in problems:
        text.console(stderr=True).print(text.plain(f"error: {problem}", "red"), soft_wrap=True)
    return found
