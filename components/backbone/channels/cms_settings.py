"""The settings of the continuum memory system as a channel mixer."""

from dataclasses import dataclass
from typing import Any, Literal

from retentia.components.streaming.level_settings import LevelSettings


@dataclass(frozen=True)
class ContinuumSettings(LevelSettings):
    """The continuum memory system. Each level is as wide as the architecture's `ffn_width`.

    Args:
        variant: `sequential` chains the levels. `nested` also starts each anew with every period of
            the next. `independent` gives all one input, and sums their outputs with learned
            weights.
    """

    variant: Literal["sequential", "nested", "independent"] = "sequential"

    def describe(self, width: int, layers: int) -> dict[str, Any]:
        return {"second_order": self.meta == "second"}
