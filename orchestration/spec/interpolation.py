"""Resolves `${...}` once, through OmegaConf, so that planning works on plain data."""

import os
import re
from typing import Any

from retentia.orchestration.errors import suggest
from retentia.orchestration.redaction import SECRETS
from retentia.orchestration.spec.document import Document, key_path, texts_in
from retentia.orchestration.spec.limits import check_references

_FROM_ENVIRONMENT = re.compile(r"oc\.env:\W*(\w+)")


def resolve(document: Document) -> dict[str, Any]:
    """The spec without its `sweep`, with every reference replaced by its value."""
    data = {key: value for key, value in document.data.items() if key != "sweep"}
    return dict(_resolve(document, data, None))


def resolve_sweep(document: Document) -> Any:
    return _resolve(document, document.data, "sweep")


def _resolve(document: Document, data: dict[str, Any], section: str | None) -> Any:
    wanted = data if section is None else data[section]
    if not any("${" in text or "???" in text for text in texts_in(wanted)):
        return wanted
    check_references(data, str(document.file))
    for text in texts_in(data):
        for name in _FROM_ENVIRONMENT.findall(text):
            SECRETS.consider(name, os.environ.get(name, ""))  # however short

    from omegaconf import OmegaConf, errors

    try:
        whole = OmegaConf.create(data)
        node = whole if section is None else whole[section]
        if not OmegaConf.is_config(node):
            return node
        return OmegaConf.to_container(node, resolve=True, throw_on_missing=True)
    except errors.OmegaConfBaseException as error:
        key, problem = str(error.full_key or ""), str(error).splitlines()[0]
        if isinstance(error, errors.InterpolationKeyError) and (
            missing := re.search(r"'(.*?)'", problem)
        ):
            known = [f"vars.{name}" for name in data.get("vars") or {}]
            problem = f"${{{missing[1]}}} is not defined. {suggest(missing[1], known)}"
        elif "Missing mandatory value" in problem:
            key = key if "interpolation" not in problem else problem.rpartition(": ")[2]
            problem = f"'{key}' has no value. Give one on the command line: {key}=..."
        elif isinstance(error, errors.GrammarParseError):
            problem = f"a reference is malformed ({problem}). Write \\${{ for a literal ${{."
        raise document.key_error(key_path(key), problem) from None
