"""Runs specs. What is exported here is for stages and notebooks; the rest is private."""

from retentia.orchestration.errors import RunFailed, UsageError
from retentia.orchestration.notebook import load_model, query, run
from retentia.orchestration.redaction import without_secrets
from retentia.orchestration.stages.context import Context, Part
from retentia.orchestration.stages.declaration import ModelSource, Named, shipped_file, stage

__all__ = [
    "Context",
    "ModelSource",
    "Named",
    "Part",
    "RunFailed",
    "UsageError",
    "load_model",
    "query",
    "run",
    "shipped_file",
    "stage",
    "without_secrets",
]
