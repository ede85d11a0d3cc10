"""The settings of the editor test-time. Importing this does not import torch."""

from dataclasses import dataclass
from typing import Literal

from retentia.components.editing.baselines.lora_settings import AdapterSettings


@dataclass(frozen=True)
class ContextTrainingSettings(AdapterSettings):
    """Next-token training on the context itself.

    Args:
        rank: of the adapter on each attention and FFN projection.
        layers: those to write: "all", or a range such as "20:30", "-8:" or "50%:".
        lr: the learning rate of Adam.
        epochs: the most passes over the records; for one record, the most steps.
        batch: records a step.
        stop_loss: stop once every token's cross-entropy is below this; 0 never stops early.
        form: "chat" reads the question and answer as turns of a chat, apart from the passage;
            "plain" reads the whole context as one text.
    """

    form: Literal["chat", "plain"] = "chat"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.form not in ("chat", "plain"):
            raise ValueError(f"form is '{self.form}'. Use chat or plain.")
