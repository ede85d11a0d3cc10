"""The settings of the editor test-time. Importing this does not import torch."""

from dataclasses import dataclass
from typing import Literal

from retentia.components.editing.baselines.lora_settings import LoraSettings
from retentia.components.naming import Count, Weight


@dataclass(frozen=True)
class ContextTrainingSettings(LoraSettings):
    """Test-time training: LoRA, trained to predict each token of the context itself.

    See `lora-ce` for the adapter. The KL that holds the model takes most of an edit's time, and its
    weight is not tuned.

    Args:
        form: `chat` reads the question and answer as turns of a chat, apart from the passage.
            `plain` reads the whole context as one text.
        keep_weight: Of the KL divergence from the original on the rehearsal's generic examples.
            With 0 nothing holds the model.
        keep_batch: Generic examples for each record in a step.
        keep_tokens: How much of each one's reply is held.
    """

    form: Literal["chat", "plain"] = "chat"
    keep_weight: Weight = 1.0
    keep_batch: Count = 4
    keep_tokens: Count = 16
