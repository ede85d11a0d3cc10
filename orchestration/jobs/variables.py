"""`${oc.env:NAME}` in a job means what it meant where the job was submitted. Secrets stay there."""

import os
import re
import warnings
from collections.abc import Iterable, Mapping

from retentia.orchestration.redaction import secrets_in

_NAME = re.compile(r"oc\.env:\W*(\w+)")


def variables_in(texts: Iterable[str]) -> dict[str, str | None]:
    """The variables that `texts` name, with None for those that are not set."""
    found = {name: os.environ.get(name) for text in texts for name in _NAME.findall(text)}
    return {name: value for name, value in found.items() if not secrets_in(name, value or "")}


def adopt_variables(variables: Mapping[str, str | None]) -> None:
    """For the spec only: the process keeps its own HOME and PATH."""
    if not variables:
        return
    from omegaconf import OmegaConf

    def look_up(name: str, *default: object) -> str | None:
        if (value := variables.get(name, os.environ.get(name))) is not None:
            return value
        if not default:
            raise KeyError(f"Environment variable '{name}' not found on the cluster")
        return None if default[0] is None else str(default[0])

    with warnings.catch_warnings():  # the name that both OmegaConf 2.3 and 2.4 know
        warnings.simplefilter("ignore")
        OmegaConf.register_new_resolver("oc.env", look_up, replace=True)
