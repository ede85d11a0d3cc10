"""Runs specs. What is exported here is the stage API; the rest of the package is private."""

from retentia.orchestration.stages.context import Context, Part
from retentia.orchestration.stages.declaration import ModelSource, Named, shipped_file, stage

__all__ = ["Context", "ModelSource", "Named", "Part", "shipped_file", "stage"]
