"""PyTorch's LSTM as a sequence mixer."""

import torch
from torch import Tensor, nn

from retentia.components.backbone.blocks import output_projection
from retentia.components.backbone.interface import RecurrentMixer, RetentiaConfig, States
from retentia.components.backbone.mixers.lstm_settings import LSTMSettings


class LSTM(RecurrentMixer):
    def __init__(self, config: RetentiaConfig, layer: int, settings: LSTMSettings) -> None:
        super().__init__(layer)
        self.config, cells = config, settings.cells or config.hidden_size
        self.cells = nn.LSTM(config.hidden_size, cells, batch_first=True)
        self.o_proj = output_projection(cells, config)

    def scan(self, x: Tensor, states: States, position: int) -> Tensor:
        state = states["memory"]
        earlier = (state["hidden"][None], state["cell"][None]) if state else None
        # cuDNN's has no second derivative, and in eval mode no first, which editors need.
        fused = self.training and not self.config.second_order
        with (
            torch.autocast(x.device.type, enabled=False),
            torch.backends.cudnn.flags(fused),
        ):
            outputs, (hidden, cell) = self.cells(x.to(self.o_proj.weight.dtype), earlier)
        state.update(hidden=hidden[0], cell=cell[0])
        return self.o_proj(outputs)
