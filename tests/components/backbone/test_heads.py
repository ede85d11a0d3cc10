"""The convolution on the way into a recurrent mixer."""

import torch

from retentia.components.backbone.interface import RetentiaConfig
from retentia.components.backbone.mixers.head_settings import HeadSettings
from retentia.components.backbone.mixers.heads import HeadedMixer


class Mixer(HeadedMixer):
    def scan(self, x, states, position):
        raise NotImplementedError


def test_a_long_row_is_projected_as_its_short_pieces_are():
    torch.manual_seed(0)
    mixer = Mixer(RetentiaConfig(hidden_size=8), 0, HeadSettings(heads=2), 3)
    x, state = 10 * torch.randn(2, 600, 8), {}
    whole = mixer.project(x, {})
    pieces = torch.cat([mixer.project(piece, state) for piece in x.split(250, dim=1)], dim=3)
    torch.testing.assert_close(whole, pieces)
    found, expected = (torch.autograd.grad(z.square().mean(), mixer.taps) for z in (whole, pieces))
    torch.testing.assert_close(found, expected)
