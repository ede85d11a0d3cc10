"""Resolves `${...}` once, through OmegaConf, so that planning works on plain data."""

import contextlib
import copy
import os
import re
from typing import Any

from retentia.orchestration.errors import suggest
from retentia.orchestration.redaction import SECRETS
from retentia.orchestration.spec.document import Document, key_path, texts_in
from retentia.orchestration.spec.limits import check_references

_FROM_ENVIRONMENT = re.compile(r"oc\.env:\W*(\w+)")
_BEYOND_VARIABLES = re.compile(r"\$\{(?!vars[.}]|oc\.env:)")


def resolve(document: Document) -> dict[str, Any]:
    """The spec without its `sweep`, with every reference replaced by its value."""
    data = {key: value for key, value in document.data.items() if key != "sweep"}
    resolved = dict(_resolve(document, data, None))
    SECRETS.learn(resolved)
    return resolved


def resolve_sweep(document: Document) -> Any:
    return _resolve(document, document.data, "sweep")


def _resolve(document: Document, data: dict[str, Any], section: str | None) -> Any:
    wanted = data if section is None else data[section]
    SECRETS.read_spec(data)
    if not any(map(_is_unresolved, texts_in(wanted))):
        return wanted
    check_references(data, str(document.file))
    texts = [text for text in dict.fromkeys(texts_in(data)) if _is_unresolved(text)]
    for text in texts:
        for name in _FROM_ENVIRONMENT.findall(text):
            SECRETS.use_variable(name, os.environ.get(name, ""))

    from omegaconf import OmegaConf, errors

    # OmegaConf takes a millisecond a stage. Where a text means the same wherever it stands, it is
    # given only the variables and each text once. An error comes again below, with its place.
    if not any(map(_BEYOND_VARIABLES.search, texts)):
        with contextlib.suppress(errors.OmegaConfBaseException):
            variables = {"vars": data["vars"]} if "vars" in data else {}
            few = OmegaConf.create({**variables, "texts": texts})
            values: Any = OmegaConf.to_container(few.texts, resolve=True, throw_on_missing=True)
            return _substitute(wanted, dict(zip(texts, values, strict=True)))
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


def _is_unresolved(text: str) -> bool:
    return "${" in text or "???" in text


def _substitute(value: object, meanings: dict[str, object]) -> object:
    if isinstance(value, dict):
        return {key: _substitute(item, meanings) for key, item in value.items()}
    if isinstance(value, list):
        return [_substitute(item, meanings) for item in value]
    return copy.deepcopy(meanings.get(value, value)) if isinstance(value, str) else value
