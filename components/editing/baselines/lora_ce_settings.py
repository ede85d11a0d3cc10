"""The settings of the editor lora-ce. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.editing.baselines.lora_settings import AdapterSettings


@dataclass(frozen=True)
class LoraCeSettings(AdapterSettings):
    """LoRA with cross-entropy on the given answer.

    Args:
        rank: of the adapter on each attention and FFN projection.
        layers: those to write: "all", or a range such as "20:30", "-8:" or "50%:".
        lr: the learning rate of Adam.
        epochs: the most passes over the records; for one record, the most steps.
        batch: records a step.
        stop_loss: stop once every token's cross-entropy is below this; 0 never stops early.
    """
