"""Makes Retentia's own models known to Transformers, when one is about to be loaded."""

import importlib
import json
from pathlib import Path
from typing import Any

# They are imported by name, to stay out of the keys of stages that only meet other models.
MODULES = {"retentia": "retentia.components.register"}
_CONVERSION = "retentia.components.backbone.conversion"


def own_module(folder: Path) -> str | None:
    """What must be imported before Transformers can load this folder."""
    return MODULES.get(str(_config(folder).get("model_type")))


def register_own_model(folder: Path, *, trusted: bool) -> None:
    """A `trusted` folder is a stage's output, and a user's parts in it were named by a spec."""
    if (module := own_module(folder)) is None:
        return
    importlib.import_module(module)
    for part in _config(folder).values() if trusted else ():
        if isinstance(part, dict) and ":" in part.get("name", ""):
            importlib.import_module(part["name"].partition(":")[0])


def restore_continuum(model: Any, settings: dict[str, Any] | None) -> None:
    """Let the FFNs learn in context again, if a manifest's `settings` or the config say so."""
    settings = settings or getattr(model.config, "continuum", None)
    if settings and getattr(model, "levels", None) is None:
        model.config.continuum = settings
        importlib.import_module(_CONVERSION).convert(model)


def _config(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / "config.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}  # Transformers says what is wrong with it
