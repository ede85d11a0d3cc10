"""The defaults of the editor `lora-kl`. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.cortex.settings import STRUCTURAL_OPTIONS, EditorDefaults


@dataclass(frozen=True)
class LoraKlSettings(EditorDefaults):
    """The Cortex paper's control: its data, loss and replay, on LoRA over attention and FFN.

    Args:
        width: The rank of each product.
    """

    fixed = (*EditorDefaults.fixed, *STRUCTURAL_OPTIONS)

    write: str = "synaptic"
    attention: bool = True
