"""The settings of the editor test-time. Importing this does not import torch."""

from dataclasses import dataclass
from typing import Literal

from retentia.components.editing.baselines.lora_settings import LoraSettings


@dataclass(frozen=True)
class ContextTrainingSettings(LoraSettings):
    """Test-time training: LoRA, trained to predict each token of the context itself.

    Args:
        form: `chat` reads the question and answer as turns of a chat, apart from the passage.
            `plain` reads the whole context as one text.
    """

    form: Literal["chat", "plain"] = "chat"
