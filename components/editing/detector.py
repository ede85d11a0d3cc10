"""A pair of new FFN channels that adds one vector, at its full size, wherever a key opens."""

import torch
from torch import Tensor

from retentia.components.editing.keys import (
    LEAST_OPENING,
    SHARPNESS,
    KeyedWrite,
    Keys,
    channels,
    fit_keys,
)
from retentia.components.models.ffn import FFN

PAIR = 2  # the channels of a detector
COARSE_RIDGE = 1.0
_RIDGE = 0.05
_VETO = 0.5  # the weight of that classifier


class Detector:
    """Two channels, whose difference is about 1 wherever a subject is recognised.

    G holds a fine classifier, which tells similar names apart. U holds a coarse one, which is not
    misled by text unlike any that it has seen. Or `up` reads a score, which the two then pass on.
    """

    def __init__(
        self,
        ffn: FFN,
        inputs: Tensor,
        own: Tensor,
        rise: tuple[float, float],
        up: Tensor | None = None,
        basis: Tensor | None = None,
        ridge: float = _RIDGE,
        veto: Keys | None = None,
    ) -> None:
        """From the FFN's `inputs` [N, d], at which of them [N] it is to open, and their `basis`.

        It stays shut where `veto`, another classifier, scores far below 1.
        """

        def classifier(ridge: float) -> Keys:
            return fit_keys(inputs, own.long() - 1, inputs.new_zeros(1), ridge, basis)

        fine = classifier(ridge)
        if veto is not None:
            fine = Keys(fine.gate + _VETO * (veto.gate - SHARPNESS * veto.up), fine.up)
        gates = torch.cat([fine.above(threshold).gate for threshold in rise])
        level = classifier(COARSE_RIDGE).gate / SHARPNESS if up is None else fine.up
        weights = inputs.new_tensor([1 - rise[0], rise[1] - 1])
        height = (channels(ffn, Keys(gates, level.repeat(2, 1)), inputs[own]) @ weights).mean()
        self._ffn = ffn
        self._unit = weights / height.clamp(min=LEAST_OPENING * (rise[1] - rise[0]))
        self._keys = Keys(gates, (level if up is None else up).repeat(2, 1))

    def write(self, vector: Tensor) -> KeyedWrite:
        write = KeyedWrite(self._ffn, self._keys, self._unit, vector[:, None].repeat(1, 2))
        return write.requires_grad_(False)
