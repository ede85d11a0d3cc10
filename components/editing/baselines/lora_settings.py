"""What the editors that train a LoRA adapter share. Importing this does not import torch."""

import math
from dataclasses import dataclass

from retentia.components.cortex.settings import ConsolidationSettings


@dataclass(frozen=True)
class AdapterSettings:
    """Each editor's settings document these fields, and may give them other defaults."""

    rank: int = 32
    layers: str = "60%:90%"
    lr: float = 3.5e-4
    epochs: int = 15
    batch: int = 8
    stop_loss: float = 0.7

    def __post_init__(self) -> None:
        ConsolidationSettings(layers=self.layers)  # refuses what is not a range
        self._require_positive("rank", "lr", "epochs", "batch")
        self._require_not_negative("stop_loss")

    def written_layers(self, depth: int) -> range:
        """The layers that `layers` selects in a model with `depth` of them."""
        return ConsolidationSettings(layers=self.layers).written_layers(depth)

    def _require_positive(self, *names: str) -> None:
        for name in names:
            if not 0 < (value := getattr(self, name)) < math.inf:
                raise ValueError(f"{name} is {value}. Give a finite number above 0.")

    def _require_not_negative(self, *names: str) -> None:
        for name in names:
            if not 0 <= (value := getattr(self, name)) < math.inf:
                raise ValueError(f"{name} is {value}. Give a finite number, 0 or more.")
