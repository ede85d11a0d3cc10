"""All stages that have a name, and the editors, mixers and the like that their options name."""

import pkgutil
from collections.abc import Iterable, Iterator
from typing import Any, get_args, get_type_hints

from pydantic import BaseModel

from retentia.orchestration.errors import UsageError
from retentia.orchestration.stages.declaration import Named
from retentia.orchestration.stages.lookup import built_in_stages, plugin_target
from retentia.orchestration.stages.plugins import installed_plugins
from retentia.orchestration.stages.signature import Signature, read_signature


def named_stages() -> tuple[dict[str, Signature], list[str]]:
    """The built-in and installed stages, and a message for each installed one that is unusable."""
    found = {name: read_signature(target) for name, target in built_in_stages().items()}
    problems = list(installed_plugins().unreadable)
    for name in installed_plugins().stages:
        try:
            found[name] = read_signature(plugin_target(name))
        except UsageError as error:
            problems.append(str(error))
    return found, problems


def named_settings(stages: Iterable[Signature]) -> dict[str, dict[str, type]]:
    """The settings classes of all that the stages' options can name, by noun and name."""
    annotations = (option.annotation for each in stages for option in each.options.values())
    return {
        mark.noun: {name: pkgutil.resolve_name(x) for name, x in mark.settings.items()}
        for annotation in annotations
        for mark in _marks(annotation)
        if mark.settings
    }


def _marks(annotation: Any, within: tuple[type, ...] = ()) -> Iterator[Named]:
    if isinstance(annotation, Named):
        yield annotation
    inner = get_args(annotation)
    is_model = not inner and isinstance(annotation, type) and issubclass(annotation, BaseModel)
    if is_model and annotation not in within:
        hints = get_type_hints(annotation, include_extras=True)
        inner, within = tuple(hints[x] for x in annotation.model_fields), (*within, annotation)
    for each in inner:
        yield from _marks(each, within)
