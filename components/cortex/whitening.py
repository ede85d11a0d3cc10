"""Coordinates in which a matrix's usual inputs are uncorrelated, and of one size."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

_BLOCK = 2048  # a wider input is whitened in parts, so that W's size grows linearly with its width
_RIDGE = 0.1  # directions with less than this share of the mean variance are not raised further


class Whitening(nn.Module):
    """W ∝ L⁻¹, where L Lᵀ = C + ridge · I, and C holds the second moments of `usual` [N, n].

    It is scaled so that the median of `own` [M, n] gets the length `length`.
    """

    def __init__(self, usual: Tensor, own: Tensor, length: float) -> None:
        super().__init__()
        self._width = usual.shape[1]
        self._parts = -(-self._width // _BLOCK)
        parts = self._split(usual.float())
        moments = parts.mT @ parts / len(usual)
        identity = torch.eye(moments.shape[-1]).to(moments)
        moments += _RIDGE * moments.diagonal(dim1=1, dim2=2).mean() * identity
        lower = torch.linalg.cholesky(moments)
        self.blocks: Tensor  # [parts, m, m]
        blocks = torch.linalg.solve_triangular(lower, identity, upper=False)
        self.register_buffer("blocks", blocks, persistent=False)
        self.blocks *= length / self(own).norm(dim=1).median()

    def forward(self, inputs: Tensor) -> Tensor:
        """W x, for each of `inputs` [N, n]."""
        return self._join(self._split(inputs.to(self.blocks)) @ self.blocks.mT)

    def fold(self, rows: Tensor) -> Tensor:
        """`rows` [r, n] that read W x, as rows that read x."""
        return self._join(self._split(rows) @ self.blocks)

    def _split(self, rows: Tensor) -> Tensor:
        padded = pad(rows, (0, -self._width % self._parts))
        return padded.unflatten(1, (self._parts, -1)).transpose(0, 1)

    def _join(self, parts: Tensor) -> Tensor:
        return parts.transpose(0, 1).flatten(1)[:, : self._width]
