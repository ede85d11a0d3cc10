"""The defaults of the editor `lora-kl`. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.editing.synaptic_settings import SynapticSettings


@dataclass(frozen=True)
class LoraKlSettings(SynapticSettings):
    """The Cortex paper's control: its data, loss and replay, on LoRA over attention and FFN."""

    attention: bool = True
