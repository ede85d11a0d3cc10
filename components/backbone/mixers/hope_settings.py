"""The settings of self-modifying Titans."""

from dataclasses import dataclass
from typing import Literal

from retentia.components.backbone.mixers.memory_settings import MemorySettings
from retentia.components.naming import Count

Memory = Literal["k", "v", "q", "eta", "alpha", "main"]
PROJECTIONS: tuple[Memory, ...] = ("k", "v", "q", "eta", "alpha")


@dataclass(frozen=True)
class SelfModifyingSettings(MemorySettings):
    """Hope's self-modifying Titans, whose projections are memories too.

    Args:
        projection_chunk: The chunk of the five memories that project. By default `chunk`.
        adaptive: The memories that learn in context. The others keep their initial weights.
    """

    projection_chunk: Count | None = None
    adaptive: tuple[Memory, ...] = (*PROJECTIONS, "main")
