"""The settings of the continuum memory system as a channel mixer."""

from dataclasses import dataclass
from typing import Any, Literal

from retentia.components.naming import Count
from retentia.components.streaming.level_settings import LevelSettings


@dataclass(frozen=True)
class ContinuumSettings(LevelSettings):
    """The continuum memory system. Each level is as wide as the architecture's `ffn_width`.

    Args:
        variant: `sequential` chains the levels. `nested` also starts each anew with every period of
            the next. `independent` gives all one input, and sums their outputs with learned
            weights.
        rank: What a level learns in context reads and writes only so many channels of the residual
            stream, which makes each sequence's offsets smaller. By default all.
        learn_rate: Train a factor on what each matrix learns in context. It starts at a tenth, so
            that the levels do not take over what the mixer would learn to do better.
    """

    variant: Literal["sequential", "nested", "independent"] = "sequential"
    rank: Count | None = None
    learn_rate: bool = True

    def channels(self, width: int, layer: int) -> range | None:
        """Those of the `rank`. Layers take turns, so that together they use the whole stream."""
        if self.rank is None:
            return None
        start = layer % (width // self.rank) * self.rank
        return range(start, start + self.rank)

    def describe(self, width: int, layers: int) -> dict[str, Any]:
        if (self.rank or 0) > width:
            raise ValueError(f"A `rank` of {self.rank} is above the width, {width}.")
        return {"second_order": self.meta == "second"}
