"""The settings of the LSTM."""

from dataclasses import dataclass

from retentia.components.naming import check_positive


@dataclass(frozen=True)
class LSTMSettings:
    """PyTorch's LSTM.

    Args:
        cells: The size of its state. By default the model's width.
    """

    cells: int | None = None

    def __post_init__(self) -> None:
        check_positive(self, "cells")
