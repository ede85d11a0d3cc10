"""Prints reference.md, from the shipped specs' headings and the built-in stages' signatures."""

import re
from itertools import takewhile

from retentia.orchestration.spec.files import shipped_specs
from retentia.orchestration.stages.catalogue import (
    Table,
    documentation,
    named_settings,
    parameter_tables,
    settings_tables,
)
from retentia.orchestration.stages.lookup import built_in_stages
from retentia.orchestration.stages.signature import read_signature

HEAD = """# Reference

`make reference` writes this page from the code. `retentia stages NAME` prints one of its parts, and
`retentia new SPEC DIR` copies a spec with comments on its `vars`.

It lists the [specs](#specs) and the [stages](#stages), and then what their options can name:
[channel mixers](#channel-mixers), [editors](#editors), [incremental methods](#incremental-methods),
[mixers](#mixers), [optimizers](#optimizers), [residual schemes](#residual-schemes) and
[tasks](#tasks)."""


def markdown(table: Table) -> str:
    headings, rows = table
    lines = [headings, ["---"] * len(headings), *([f"`{name}`", *rest] for name, *rest in rows)]
    escaped = ([cell.replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in escaped)


def first_sentence(spec: str) -> str:
    comments = takewhile(lambda line: line.startswith("#"), spec.splitlines())
    return re.split(r"(?<=[.?]) ", " ".join(line.lstrip("# ") for line in comments))[0]


def reference() -> str:
    specs: list[tuple[str, ...]] = [
        (name, first_sentence(file.read_text(encoding="utf-8")))
        for name, file in shipped_specs().items()
    ]
    parts = [HEAD, "## Specs", markdown((["spec", "does"], specs)), "## Stages"]
    stages = {name: read_signature(target) for name, target in sorted(built_in_stages().items())}
    for name, signature in stages.items():
        parts += [f"### {name}", documentation(signature)[0]]
        parts += map(markdown, parameter_tables(signature))
    for noun, classes in sorted(named_settings(stages.values()).items()):
        parts.append(f"## {noun.capitalize()}s")
        for name, kind in classes.items():
            parts += [f"### {name} ({noun})", documentation(kind)[0]]
            parts += map(markdown, settings_tables(kind))
    return "\n\n".join(parts)


if __name__ == "__main__":
    print(reference())
