"""The settings of in-context learning. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.naming import Count, Settings


@dataclass(frozen=True)
class InContextSettings(Settings):
    """In-context learning: the examples go into the prompt.

    Args:
        prompt_tokens: The tokens for examples. Fewer are used where the model's window holds less.
    """

    prompt_tokens: Count = 4096
