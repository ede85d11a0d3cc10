"""The settings of `lora-ce`, which those of the other LoRA baselines extend. No torch here."""

from dataclasses import dataclass

from retentia.components.models.layer_ranges import check_layers, choose_layers
from retentia.components.naming import Count, Positive, Settings, Weight


@dataclass(frozen=True)
class LoraSettings(Settings):
    """LoRA (arXiv 2106.09685), fine-tuned with cross-entropy on the given answer.

    Args:
        rank: The rank of the adapter on each attention and FFN projection.
        layers: The layers to write: `all`, or a range such as '20:30', '-8:' or '50%:'.
        lr: Adam's learning rate.
        epochs: The most passes over the records; for one record, the most steps.
        batch: Records per step.
        stop_loss: Stop once every token's cross-entropy is below this. 0 never stops early.
    """

    rank: Count = 32
    layers: str = "60%:90%"
    lr: Positive = 3.5e-4
    epochs: Count = 15
    batch: Count = 8
    stop_loss: Weight = 0.7

    def __post_init__(self) -> None:
        super().__post_init__()
        check_layers(self.layers)

    def written_layers(self, depth: int) -> range:
        """The layers that `layers` selects in a model with `depth` of them."""
        return choose_layers(self.layers, depth, round_up=False)
