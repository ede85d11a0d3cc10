"""The settings of `ft-m`, which those of `locft` extend. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.models.layer_ranges import check_layer
from retentia.components.naming import Count, Positive, Settings, Weight


@dataclass(frozen=True)
class FtMSettings(Settings):
    """FT-M (arXiv 2401.01286) fine-tunes one down projection on each record in turn.

    It trains each record to the end before the next, under `edit.batch` too. Nothing guards other
    knowledge. The authors give an `lr` of 5e-4 for Llama-3-8B. The default layer is low, since in
    an upper one a small model learns to answer every question with a taught name.

    Args:
        layer: The edited layer: its number from 0, or a share of the depth such as `20%`.
        lr: Adam's learning rate. Null takes 2.5 % of the root mean square of that matrix's entries.
        epochs: The most passes over the records; for one record, the most steps.
        stop_loss: A batch whose loss per token is below this takes no step, and an epoch whose
            mean is below it is the last.
    """

    layer: int | str = 1
    lr: Positive | None = None
    epochs: Count = 25
    stop_loss: Weight = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        check_layer(self.layer)
