"""The Synaptic write: W' = W + s B A, of rank r, for each of the FFN's matrices."""

from dataclasses import replace
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from retentia.components.cortex.background import Background
from retentia.components.cortex.settings import CortexSettings
from retentia.components.cortex.whitening import Whitening
from retentia.components.models.ffn import FFN, activate, ffn_projections, read_matrices
from retentia.components.models.lora import LoRA, low_rank_product

# Of an aimed write: how fast A moves, B of the down projection, and B of the other matrices.
_KEY_PACE, _DOWN_PACE, _SIDE_PACE = 3.0, 5.0, 0.3
_DOWN = "down_proj"
_SAMPLE = 256  # background tokens that give the size of a matrix's output


class SynapticWrite(LoRA):
    """3·r·(d + d_ff) parameters for a gated FFN, and as many for each expert of a mixture."""

    def __init__(self, ffn: FFN, settings: CortexSettings) -> None:
        matrices = ffn_projections(ffn) or read_matrices(ffn)
        super().__init__(matrices, settings.width, settings.lora_scale)
        self.whitenings = nn.ModuleDict()  # by matrix, once it is aimed
        self._units: dict[str, float] = {}  # of B
        self._gains: dict[str, float] = {}  # a squared change of the FFN's output, over a matrix's

    def aim(
        self, ffn: FFN, shares: Tensor, own: Tensor, background: Background
    ) -> Background | None:
        """Row j of each A starts as the key that is 1 at its aim, and least on the background.

        From now on A trains on whitened inputs, and B in units of its matrix's output, which for
        the down projection is the stream. Experts see too few tokens each, and are not aimed.
        """
        if background.routing:
            return None
        projections, x = ffn_projections(ffn), background.inputs
        channels = _channels(ffn, x)

        def square(name: str, inputs: Tensor) -> float:
            output = linear(inputs[:_SAMPLE], projections[name].weight.to(inputs))
            return float(output.float().square().sum(dim=1).mean())

        output, sides = square(_DOWN, channels), [name for name in projections if name != _DOWN]
        for names, usual, aimed in ((sides, x, own), ([_DOWN], channels, _channels(ffn, own))):
            whitening = Whitening(usual, aimed, _KEY_PACE / usual.shape[1] ** 0.5)
            keys = shares @ whitening(aimed)
            for name in names:
                self.whitenings[name] = whitening.to(self.right[name].device)
                self.right[name].data.copy_(keys / keys.square().sum(dim=1, keepdim=True))
        for name in sides:
            size = square(name, x)
            self._units[name] = _SIDE_PACE * (size / len(self.left[name])) ** 0.5
            self._gains[name] = output / size
        self._units[_DOWN] = _DOWN_PACE * float(background.squares.median() / x.shape[1]) ** 0.5
        self._gains[_DOWN] = 1.0
        return replace(background, inputs=torch.cat([x, channels], dim=1))

    def factors(self, name: str) -> tuple[Tensor, Tensor]:
        left, right = super().factors(name)
        if name not in self.whitenings:
            return left, right
        return self._units[name] * left, cast(Whitening, self.whitenings[name]).fold(right)

    def loudness(self, ffn: FFN, x: Tensor, *routing: Tensor) -> Tensor:
        """[N], for the inputs and channels [N, d + d_ff] that `aim` gave.

        It is exact for the down projection's product. A change to G x or U x is taken to change the
        FFN's output by the same share, so that no step needs the FFN's own matrices.
        """
        width, squares = len(self.left[_DOWN]), []
        for name, gain in self._gains.items():
            left, right = self.factors(name)
            read = linear(x[:, width:] if name == _DOWN else x[:, :width], right.to(x)).float()
            squares.append(gain * (read @ (left.T @ left) * read).sum(dim=-1))
        return torch.stack(squares).sum(dim=0)

    def forward(self, ffn: FFN, x: Tensor, *routing: Tensor) -> Tensor:
        if routing:
            card = next(ffn.parameters()).device
            return self._mixture(ffn, *(each.to(card) for each in (x, *routing))).to(x.device)
        with self.attached(ffn_projections(ffn)):
            return ffn(x)

    def _mixture(self, ffn: FFN, x: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
        """Σ_e g_e(x) E'_e(x)."""
        matrices = read_matrices(ffn)

        def project(name: str, expert: int, x: Tensor) -> Tensor:
            weight, bias = matrices[name]
            own = linear(x, weight[expert], None if bias is None else bias[expert])
            left, right = self.left[name][expert], self.right[name][expert]
            return own + low_rank_product(self.scale * left, right, x)

        output = torch.zeros_like(x)  # [T, d]
        for expert in chosen.unique().tolist():
            tokens, slots = torch.where(chosen == expert)
            gate, up = (project(name, expert, x[tokens]) for name in ("gate_proj", "up_proj"))
            own = project("down_proj", expert, activate(ffn, gate, up))
            output.index_add_(0, tokens, (own * weights[tokens, slots, None]).to(x.dtype))
        return output


def _channels(ffn: FFN, x: Tensor) -> Tensor:
    """[N, d_ff], which the down projection reads."""
    matrices = read_matrices(ffn)
    home = matrices[_DOWN].weight
    read = {name: linear(x.to(home), *y) for name, y in matrices.items() if name != _DOWN}
    return activate(ffn, read.get("gate_proj"), read["up_proj"]).to(x.device)
