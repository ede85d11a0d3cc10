"""The defaults of the editor `lora-kl`. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.editing.synaptic_settings import SynapticSettings


@dataclass(frozen=True)
class LoraKlSettings(SynapticSettings):
    """The Cortex paper's control: its data, loss and replay, on LoRA over attention and FFN.

    Args:
        attention: Also add products of rank `width` to the written layers' attention projections.
            Beside a write with `init: answers`, they have a hundredth of `lora_scale`.
    """

    attention: bool = True
