"""A Structural write whose channels start shut outside the replies that it teaches.

    G x = s·x + G' x,   where s·x is the logit of "this token belongs to a taught reply"

Trained from a random start, a wide write stays half open everywhere, and its small changes add up
in any long reply. The one vector s has few weights to fit, so it carries over to unseen text.
It is a classifier that `shut` fits, or a row that `share` is given.
"""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, normalize, pad

from retentia.components.cortex.settings import CortexSettings
from retentia.components.cortex.whitening import Whitening
from retentia.components.cortex.writes.structural import (
    StructuralWrite,
    constant_reader,
    second_moments,
)
from retentia.components.models.ffn import FFN, shuts

_CAUTION = 1.5  # is taken off the logit, since training tends to open the gates
_PENALTY = 5e-4  # on the classifier's squared weights, in whitened coordinates
_ITERATIONS = 40
# G' must be able to outweigh s, and D meets larger features than in a write that is not shut.
_GATE_PACE, _DOWN_PACE = 1.5, 2 / 3


class ShutWrite(StructuralWrite):
    def __init__(self, ffn: FFN, settings: CortexSettings) -> None:
        super().__init__(ffn, settings)
        self.shared: Tensor | None  # [2K, d]: s in each row of G
        self.register_buffer("shared", None, persistent=False)
        self._shuts = shuts(ffn)

    def shut(self, own: Tensor, usual: Tensor) -> None:
        """From the FFN's inputs in taught replies, [M, d], and on other text, [N, d]."""
        if self._shuts:  # or else a gate far below zero would only make it louder
            self.share(fit_classifier(own.float(), usual.float()))

    def share(self, row: Tensor) -> None:
        """Make s [d] this."""
        row, gates = row.to(self.down.device), self.down.shape[1]
        self.shared = pad(row.expand(gates, -1), (0, 0, 0, len(self.gate_up) - gates))
        self.gains[:gates] *= _GATE_PACE
        self.unit *= _DOWN_PACE
        if self.colouring is not None:  # noise along s would shut a taught token at random
            along = self.colouring @ row
            pull = along @ self.colouring / along.dot(along).clamp(min=1e-12)
            self.colouring = self.colouring - torch.outer(along, pull)

    def ignore(self, direction: Tensor) -> None:
        """Keep G' and U from reading this one [d]."""
        unit = normalize(direction.to(self.down), dim=0)
        basis = torch.eye(len(unit)).to(unit) if self.basis is None else self.basis
        self.basis = basis - torch.outer(basis @ unit, unit)

    def _gate_up(self) -> Tensor:
        return super()._gate_up() if self.shared is None else super()._gate_up() + self.shared


@torch.no_grad()
def fit_classifier(own: Tensor, usual: Tensor) -> Tensor:
    """[d]: a logistic regression's weights, with its bias in them. The kinds weigh the same."""
    inputs, whiten = torch.cat([own, usual]), Whitening(usual, usual, usual.shape[1] ** 0.5)
    mean, is_own = inputs.mean(dim=0), torch.arange(len(inputs), device=own.device) < len(own)
    white, shares = whiten(inputs - mean), torch.where(is_own, 0.5 / len(own), 0.5 / len(usual))
    weights, bias = (inputs.new_zeros(x, requires_grad=True) for x in (len(mean), 1))
    optimizer = torch.optim.LBFGS(
        [weights, bias], max_iter=_ITERATIONS, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = white @ weights + bias
        value = binary_cross_entropy_with_logits(logits, is_own.float(), shares, reduction="sum")
        value = value + _PENALTY * weights.dot(weights)
        value.backward()
        return value

    optimizer.step(loss)
    row = whiten.fold(weights[None])[0]
    constant = constant_reader(second_moments(inputs), mean)
    return row + (bias - _CAUTION - row.dot(mean)) * constant
