"""The settings of in-context learning. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.naming import check_positive


@dataclass(frozen=True)
class InContextSettings:
    """In-context learning: the examples go into the prompt.

    Args:
        prompt_tokens: The tokens for examples. Fewer are used where the model's window holds less.
    """

    prompt_tokens: int = 4096

    def __post_init__(self) -> None:
        check_positive(self, "prompt_tokens")
