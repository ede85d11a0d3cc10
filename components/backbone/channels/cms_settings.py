"""The settings of the continuum memory system as a channel mixer."""

from dataclasses import dataclass
from typing import Any, Literal

from retentia.components.streaming.level_settings import LevelSettings


@dataclass(frozen=True)
class ContinuumSettings(LevelSettings):
    """Each level is as wide as the architecture's `ffn_width`."""

    # sequential: a chain. nested: a chain whose levels start anew with each period of the next.
    # independent: all take one input, and their outputs are summed with learned weights.
    variant: Literal["sequential", "nested", "independent"] = "sequential"

    def describe(self, width: int, layers: int) -> dict[str, Any]:
        return {"second_order": self.meta == "second"}
