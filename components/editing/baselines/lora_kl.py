"""The editor `lora-kl`: Cortex's data and loss, on LoRA over attention and FFN."""

from retentia.components.editing.cortex.synaptic import Synaptic


class LoraKl(Synaptic):
    """LoRA on the FFN is the Synaptic write, so only its settings differ."""
