"""The Structural write, trained in whitened coordinates. It merges as the plain one does.

A few directions hold most of the variance of an FFN's input, and nearly every token shares them.
Steps along them change every reply and tell no fact from another. So G and U are trained as
G' W and U' W, where the fixed matrix W damps those directions and brings the input to unit scale.
"""

import torch
from torch import Tensor
from torch.nn.functional import linear

from retentia.components.cortex.consolidation_settings import ConsolidationSettings
from retentia.components.cortex.writes.structural import StructuralWrite
from retentia.components.models.layout import GatedFFN

# The weights are this times the parameters, so that one learning rate suits every write.
PACE = 0.3


class WhitenedWrite(StructuralWrite):
    """W comes from the first tokens that pass, while D is still zero."""

    def __init__(self, ffn: GatedFFN, settings: ConsolidationSettings) -> None:
        super().__init__(ffn, settings)
        self.gate_up.data /= PACE
        self._directions: Tensor | None = None  # [r, d], orthonormal
        self._damping = torch.empty(0)  # [r]
        self._gain = 1.0

    def forward(self, ffn: GatedFFN, x: Tensor) -> Tensor:
        if self._directions is None:
            self._calibrate(x.detach().flatten(0, -2).float())
        gate, up = linear(x, self._whitened(PACE * self.gate_up).to(x.dtype)).chunk(2, dim=-1)
        return ffn(x) + linear(ffn.act_fn(gate) * up, (PACE * self.down).to(x.dtype))

    def delta(self) -> dict[str, Tensor]:
        gate, up = self._whitened(PACE * self.gate_up).chunk(2)
        return {
            "gate_proj.channels": gate.clone(),
            "up_proj.channels": up.clone(),
            "down_proj.channels": PACE * self.down,
        }

    def _calibrate(self, inputs: Tensor) -> None:
        """W ∝ (C / c + I)^(-1/2), where C holds the second moments and c is its mean eigenvalue."""
        _, singular, directions = torch.linalg.svd(inputs.cpu(), full_matrices=False)
        shares = singular.square() / singular.square().sum() * inputs.shape[1]  # C / c's spectrum
        self._directions = directions.to(inputs.device)
        self._damping = (1 - (shares + 1).rsqrt()).to(inputs.device)
        self._gain = float(self._whitened(inputs).square().mean().rsqrt())

    def _whitened(self, rows: Tensor) -> Tensor:
        """rows · W, without forming the [d, d] matrix."""
        if self._directions is None:
            return rows
        directions, damping = self._directions.to(rows.device), self._damping.to(rows.device)
        return self._gain * (rows - (rows @ directions.T * damping) @ directions)
