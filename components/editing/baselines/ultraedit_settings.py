"""UltraEdit's settings. Importing this does not import torch."""

from dataclasses import dataclass
from typing import Literal

from retentia.components.models.layer_ranges import check_layers
from retentia.components.naming import Count, Positive, Settings


@dataclass(frozen=True)
class UltraEditSettings(Settings):
    """UltraEdit (arXiv 2505.14679): one gradient, standardised and written by least squares.

    As in the authors' code, edited matrices of one shape share their statistics. The authors give
    an `lr` of 1e-6 for models of 7B and more, and edit 100 records a turn. In a sequence a turn is
    one record, so the first edits are standardised by very few tokens. Nothing guards other
    knowledge.

    Args:
        layers: The edited layers, as START:STOP in layers or in percent of the depth.
        matrices: `up` edits the FFN's gate and up projections, and `down` its down projection.
        lr: η, which scales the change of each output.
        turn: How many records of a batch share one update. In a sequence each has its own.
    """

    layers: str = "70%:"
    matrices: Literal["up", "down"] = "up"
    lr: Positive = 5e-5
    turn: Count = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        check_layers(self.layers)
