"""The settings of the LSTM."""

from dataclasses import dataclass

from retentia.components.naming import Count, Settings


@dataclass(frozen=True)
class LSTMSettings(Settings):
    """PyTorch's LSTM.

    Args:
        cells: The size of its state. By default the model's width.
    """

    cells: Count | None = None
