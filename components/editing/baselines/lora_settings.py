"""The settings of `lora-ce`, which those of the other LoRA baselines extend. No torch here."""

from dataclasses import dataclass

from retentia.components.models.layer_ranges import check_layers, choose_layers
from retentia.components.naming import Count, Positive, Settings, Weight


@dataclass(frozen=True)
class LoraSettings(Settings):
    """LoRA (arXiv 2106.09685), fine-tuned with cross-entropy on the given answer.

    Each edit trains a new adapter, with α equal to its rank and gradients clipped at 1, and merges
    it. In a mixture of experts it covers attention only. Nothing is replayed, so later answers
    displace earlier ones. More training teaches a fact more surely, and soon makes it the answer to
    everything. The defaults suit one fact at a time, so raise `epochs` for a batch or a passage.

    All of this holds for `on-policy`, `deep-distillation` and `test-time` too. Their papers write
    all layers and do not stop early: `layers: all`, `stop_loss: 0`. Their teacher is the original
    model, also late in a sequence, so they hold a copy of the written projections. Nothing is
    written where `stop_loss` is met at once, or where the teacher gives neither the answer nor a
    summary.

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
