"""Keys: new FFN channels whose gates are fitted as classifiers, for `keyed` and `gated`.

A key separates the FFN's inputs where it is to open (y = 1) from all others (y = −1), by

    min_w  Σ_i max(0, 1 − y_i w·x_i)² + ridge · ‖w‖²

An FFN has no bias, so the threshold is taken against c·x, where c is fitted to give 1 everywhere.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from retentia.components.models.delta import Delta
from retentia.components.models.ffn import FFN, activate, read_matrices
from retentia.components.models.layout import Layout

SHARPNESS = 64.0  # the gate's input at a key's own positions; the activation's dip is far less
LEAST_OPENING = SHARPNESS / 10  # a gate that opens less is not made up for by a louder output
_CONSTANT_RIDGE = 0.1
_LEAST_VARIANCE = 1e-12  # rows that are all alike leave every direction equal
# A key whose own inputs score less than this has not told them from the rest. Scaled up to 1, it
# would open at random.
_LOWEST = 0.3
_HEAD_RIDGE = 0.3
_MOST_ROWS = 32_768  # of the head, for their covariance
_ROUNDS = 12
_ADDED = 80  # the worst-placed inputs that a round brings into a key's problem
_NEWTON_STEPS, _LENGTHS = 40, 12
# A paraphrase opens a gate less far than the rehearsal does. So D is trained to work at any
# opening down to this share.
_FAINTEST = 0.1


class Keys(NamedTuple):
    gate: Tensor  # [k, d]: G x is about SHARPNESS at a key's own positions, and negative elsewhere
    up: Tensor  # [k, d]: U x is about 1

    def above(self, threshold: Tensor | float) -> "Keys":
        """From keys that open above 0, those that open above a threshold below 1."""
        return Keys((self.gate - SHARPNESS * threshold * self.up) / (1 - threshold), self.up)


def fit_keys(
    inputs: Tensor,
    owners: Tensor,
    thresholds: Tensor,
    ridge: float,
    basis: Tensor | None = None,
    typical: int | None = None,
) -> Keys:
    """From `inputs` [N, d], the key that owns each or −1 [N], and `thresholds` [k] below 1.

    With a `basis` [d, d], the penalty is on the keys of `inputs @ basis`. Its scale is set by the
    first `typical` inputs, or by all.
    """
    if basis is not None:
        keys = fit_keys(inputs @ basis, owners, thresholds, ridge, typical=typical)
        return Keys(*(x @ basis.T for x in keys))
    scale = inputs[:typical].square().sum(dim=1).median().rsqrt()
    x = inputs * scale  # of about unit length, so that one ridge suits every model
    own = owners[:, None] == torch.arange(len(thresholds), device=x.device)  # [N, k]
    moments = (x.T @ x).to("cpu" if x.is_mps else x.device).double()  # MPS has no float64
    moments.diagonal().add_(_CONSTANT_RIDGE)
    constant = torch.linalg.solve(moments, x.sum(dim=0).to(moments)).to(x)  # [d]
    scores = (_separate(x, own, ridge) + constant[:, None]) / 2  # [d, k], from 0 to 1
    level, height = ((x @ w * own).sum(dim=0) / own.sum(dim=0) for w in (constant[:, None], scores))
    level, height = level.clamp(min=_LOWEST), height.clamp(min=_LOWEST)
    ones = constant[:, None] / level  # [d, k]
    return Keys((scores / height).T * SHARPNESS * scale, ones.T * scale).above(thresholds[:, None])


def whitening(rows: Tensor, floor: float) -> Tensor:
    """[d, d], for `rows` [N, d]. Each direction's variance is raised by `floor` times the mean."""
    values, vectors = torch.linalg.eigh((rows.T @ rows / len(rows)).cpu())
    values += (floor * values.mean()).clamp(min=_LEAST_VARIANCE)
    return (vectors * values.rsqrt() @ vectors.T).to(rows)


def _separate(x: Tensor, own: Tensor, ridge: float) -> Tensor:
    """w [d, k]. Few inputs touch a margin, so each key is solved on a set that grows as needed."""
    signs = own.float() * 2 - 1  # [N, k]
    w = x.T @ (own / own.sum(dim=0))
    working, duals = own.clone(), torch.zeros_like(signs)
    for done in range(_ROUNDS):
        margins = (x @ w * signs).masked_fill_(working, torch.inf)
        worst = margins.topk(min(_ADDED, len(x)), dim=0, largest=False)
        wanted = worst.values < (0.9 if done else torch.inf)
        added = torch.zeros_like(working).scatter_(0, worst.indices, wanted)
        if not added.any():
            break
        working |= added
        for key in added.any(dim=0).nonzero()[:, 0].tolist():
            rows = working[:, key].nonzero()[:, 0]
            signed = x[rows] * signs[rows, key, None]
            duals[rows, key] = _newton(signed @ signed.T, duals[rows, key], ridge)
            w[:, key] = signed.T @ duals[rows, key]
    return w


def _newton(products: Tensor, duals: Tensor, ridge: float) -> Tensor:
    """The weight [n] of each signed input in w, from their `products` [n, n] and a first guess.

    The squared hinge is least squares on the inputs inside the margin, so iterate on those. Whole
    steps can go round in a circle, so each takes the best of several lengths.
    """
    lengths = 0.5 ** torch.arange(_LENGTHS).to(duals)
    for _ in range(_NEWTON_STEPS):
        inside = products @ duals < 1
        rows = inside.nonzero()[:, 0]
        system = products[rows][:, rows]
        system.diagonal().add_(ridge)
        aim = torch.zeros_like(duals)
        aim[rows] = torch.linalg.solve(system, system.new_ones(len(rows)))
        tried = torch.lerp(duals[:, None], aim[:, None], lengths)  # [n, _LENGTHS]
        margins = products @ tried
        if (margins[:, 0] < 1).equal(inside):
            return aim
        losses = (1 - margins).relu().square() + ridge * tried * margins
        duals = tried[:, losses.sum(dim=0).argmin()]
    return duals


def units(ffn: FFN, keys: Keys, inputs: Tensor, owners: Tensor, sizes: Tensor) -> Tensor:
    """[k]: brings each channel, at its own `inputs` [N, d], to the largest of their `sizes`."""
    openings = enumerate(channels(ffn, keys, inputs).T)
    own = ((sizes[owners == i].max(), x[owners == i].mean()) for i, x in openings)
    return torch.stack([size / opening.clamp(min=LEAST_OPENING) for size, opening in own])


class KeyedWrite(nn.Module):
    gate: Tensor
    up: Tensor
    unit: Tensor  # [k]: brings a channel, at its own positions, to the scale of the stream

    def __init__(self, ffn: FFN, keys: Keys, unit: Tensor, down: Tensor) -> None:
        super().__init__()
        self.gated = "gate_proj" in read_matrices(ffn)
        self.register_buffer("gate", keys.gate.contiguous())
        self.register_buffer("up", keys.up.contiguous())
        self.register_buffer("unit", unit)
        self.down = nn.Parameter(down.contiguous())  # [d, k]

    def forward(self, ffn: FFN, x: Tensor, *routing: Tensor) -> Tensor:
        features = channels(ffn, Keys(self.gate, self.up), x) * self.unit  # [..., k]
        if routing:
            features = features * routing[1].sum(dim=1, keepdim=True)
        if self.training and self.down.requires_grad:
            features = features * _FAINTEST ** torch.rand_like(features[..., :1])
        return ffn(x, *routing) + linear(features, self.down).to(x.dtype)

    def delta(self) -> dict[str, Tensor]:
        rows = (
            {"gate_proj": self.gate, "up_proj": self.up} if self.gated else {"up_proj": self.gate}
        )
        matrices = rows | {"down_proj": self.down * self.unit}
        return {f"{name}.channels": matrix for name, matrix in matrices.items()}


def side_by_side(ffn: FFN, gains: Mapping[KeyedWrite, float]) -> KeyedWrite:
    """The channels of several finished writes, each so many times as loud."""
    parts = ((x.gate, x.up, x.unit * gain, x.down.T) for x, gain in gains.items())
    gate, up, unit, down = map(torch.cat, zip(*parts, strict=True))
    return KeyedWrite(ffn, Keys(gate, up), unit, down.T).requires_grad_(False)


def scaled(delta: Delta, factor: float) -> Delta:
    """The same channels, so many times as loud."""
    return {name: factor * x if "down" in name else x for name, x in delta.items()}


def joined(deltas: Sequence[Delta]) -> Delta:
    """The channels of several deltas, side by side."""
    names = dict.fromkeys(name for delta in deltas for name in delta)
    return {
        name: torch.cat([x[name] for x in deltas if name in x], dim=1 if "down" in name else 0)
        for name in names
    }


class Promoter:
    """Directions in the residual stream that each make one token the likeliest.

    A token's own row of the head does not: the end of a turn lies among many rare tokens. With C
    the covariance of all rows, (C + ridge)⁻¹ (row − mean) does.
    """

    @torch.no_grad()
    def __init__(self, layout: Layout, streams: int = 1) -> None:
        self._rows = layout.head.weight
        axes = torch.eye(self._rows.shape[1]).to(self._rows).repeat(1, streams)
        self._gain = (layout.norm(axes) - layout.norm(-axes)).diagonal().float()
        sample = self._rows[:: 1 + len(self._rows) // _MOST_ROWS] * self._gain
        self._mean, self._moments = sample.mean(dim=0), sample.T.cov()
        self._moments.diagonal().add_(_HEAD_RIDGE * self._moments.diagonal().mean())

    def __call__(self, tokens: Sequence[int]) -> Tensor:
        """[d, k], each with a root mean square of 1."""
        rows = self._rows[list(tokens)] * self._gain - self._mean
        directions = torch.linalg.solve(self._moments, rows.T)
        return directions * directions.square().mean(dim=0).rsqrt()


def channels(ffn: FFN, keys: Keys, x: Tensor) -> Tensor:
    """φ(x) [..., k] in float32. An FFN without a gate has the key in its place."""
    gate, up = (linear(x.float(), matrix) for matrix in keys)
    return (
        activate(ffn, gate, up) if "gate_proj" in read_matrices(ffn) else activate(ffn, None, gate)
    )
