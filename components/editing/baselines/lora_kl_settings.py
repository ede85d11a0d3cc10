"""The options of the editor `lora-kl`. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.editing.cortex.synaptic_settings import SynapticSettings


@dataclass(frozen=True)
class LoraKlSettings(SynapticSettings):
    """Those of `synaptic`, with attention written too."""

    attention: bool = True
