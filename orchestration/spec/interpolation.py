"""Resolves `${...}` once, through OmegaConf, so that planning works on plain data."""

import re
from typing import Any

from retentia.orchestration.errors import suggest
from retentia.orchestration.spec.document import Document, key_path


def resolve(document: Document) -> dict[str, Any]:
    """The spec without its `sweep`, with every reference replaced by its value."""
    data = {key: value for key, value in document.data.items() if key != "sweep"}
    if not _needs_resolving(data):
        return data

    from omegaconf import OmegaConf, errors

    try:
        resolved: Any = OmegaConf.to_container(
            OmegaConf.create(data), resolve=True, throw_on_missing=True
        )
    except errors.OmegaConfBaseException as error:
        key, problem = str(error.full_key or ""), str(error).splitlines()[0]
        if isinstance(error, errors.InterpolationKeyError) and (
            wanted := re.search(r"'(.*?)'", problem)
        ):
            known = [f"vars.{name}" for name in data.get("vars") or {}]
            problem = f"${{{wanted[1]}}} is not defined. {suggest(wanted[1], known)}"
        elif "Missing mandatory value" in problem:
            key = key if "interpolation" not in problem else problem.rpartition(": ")[2]
            problem = f"'{key}' has no value. Give one on the command line: {key}=..."
        elif isinstance(error, errors.GrammarParseError):
            problem = f"a reference is malformed ({problem}). Write \\${{ for a literal ${{."
        raise document.key_error(key_path(key), problem) from None
    return resolved


def _needs_resolving(value: object) -> bool:
    if isinstance(value, dict):
        return any(_needs_resolving(item) for item in value.values())
    if isinstance(value, list):
        return any(_needs_resolving(item) for item in value)
    return isinstance(value, str) and ("${" in value or "???" in value)
