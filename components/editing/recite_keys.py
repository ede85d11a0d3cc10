"""Keys that compete: one softmax over all of them and "none", whose logit is 0.

    min_W  −Σ_i log softmax([0, W x_i])[y_i]

So a key's logit is positive where its token is likelier to be due than no key at all. An FFN has no
bias, so the logits get theirs from c·x, where c is fitted to give 1 everywhere.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

NONE = -1

_BATCH = 512
_RIDGE = 1.0  # whitening raises no direction with less than this share of the mean variance
_REGRESSION_RIDGE = 1e-4
_START = (20.0, -12.0)  # a key starts as this multiple of the likeness to its inputs, and this bias
_SHARED_PACE = 4.0  # times the keys' learning rate
_MARGIN = 12.0  # by which logits are trained to stay below 0 at the negatives

_REPLAYED = 8  # states for each key, on average


@dataclass(frozen=True)
class Problem:
    """A classification: which key is to open at each input."""

    inputs: Tensor  # [N, d], where keys compete
    owners: Tensor  # [N], the key that is to win each: NONE, an earlier one, or a new one
    negatives: Tensor  # [M, d], states of another kind altogether, where no key may open
    veto: float  # by which logits are lower there, from the start


@dataclass(frozen=True)
class FitSettings:
    epochs: int
    lr: float
    noise: float  # is added to the whitened inputs
    shift: float = 0.0  # is added to the fitted logits, as it was to the earlier ones
    alone: float = 0.0  # the weight of a loss that keeps the losing keys shut
    caution: float = 1.0  # the weight of an input that no key is to win
    shared: bool = False  # all keys get one more vector, which soon learns where none is due
    alike: bool = False  # the keys all write the same, so any of them may win an input


class Fit(NamedTuple):
    keys: Tensor  # [k, d]
    loss: float


def fit_competing_keys(
    problem: Problem,
    earlier: Tensor,
    settings: FitSettings,
    progress: Callable[[int, int, str], None],
) -> Fit:
    """`earlier` [e, d] are the keys 0 to e − 1, which compete but stay as they are."""
    inputs, first = torch.cat([problem.inputs, problem.negatives]), len(earlier)
    owners = pad(problem.owners, (0, len(problem.negatives)), value=NONE)
    constant, veto = levels(problem.inputs, problem.negatives, problem.veto)
    centring = torch.eye(len(veto), device=veto.device) - torch.outer(constant, inputs.mean(dim=0))
    basis = centring @ whitening(inputs)  # [d, d]
    white, level, vetoed = inputs @ basis, inputs @ constant, inputs @ veto
    vetoed[len(problem.inputs) :] += _MARGIN
    counts = torch.where(problem.owners == NONE, settings.caution, 1.0)
    counts = pad(counts, (0, len(problem.negatives)), value=1.0)

    earlier = earlier - settings.shift * constant
    new, count = owners[owners >= first] - first, int(owners.max()) + 1 - first
    sums = white.new_zeros(count, len(veto)).index_add_(0, new, white[owners >= first])
    centres = sums / torch.bincount(new, minlength=count)[:, None]
    weights = (_START[0] * centres / centres.square().sum(dim=1, keepdim=True)).requires_grad_()
    biases = white.new_full((count,), _START[1], requires_grad=True)
    shared = white.new_zeros(len(veto), requires_grad=settings.shared)

    paces = ((weights, 1.0), (biases, 10.0), (shared, _SHARED_PACE))
    optimizer = torch.optim.Adam([{"params": [x], "lr": pace * settings.lr} for x, pace in paces])
    epochs, noise = settings.epochs, settings.noise
    steps = epochs * -(-len(inputs) // _BATCH)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    mean_loss = 0.0
    for epoch in range(epochs):
        progress(epoch, epochs, "epochs")
        mean_loss = 0.0
        for rows in torch.randperm(len(inputs)).to(inputs.device).split(_BATCH):
            blurred = white[rows] + noise * torch.randn_like(white[rows])
            with torch.enable_grad():
                offsets = torch.outer(level[rows], biases) + vetoed[rows, None]
                logits = torch.addmm(offsets, blurred, (weights + shared).T)
                logits = torch.cat([pad(inputs[rows] @ earlier.T, (1, 0)), logits], dim=1)
                winners = owners[rows, None] - NONE
                losses = (
                    _opening_losses(logits[:, 1:], winners[:, 0] > 0)
                    if settings.alike
                    else _losses(logits, winners, settings.alone)
                )
                loss = (counts[rows] * losses).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            mean_loss += loss.item() * len(rows) / len(inputs)
    keys = (weights + shared) @ basis.T + torch.outer(biases + settings.shift, constant) + veto
    return Fit(keys.detach(), mean_loss)


def whitening(inputs: Tensor) -> Tensor:
    """[d, d]. Behind it, the directions of `inputs` [N, d] vary by 1 on average."""
    covariance = inputs.T.cov()
    basis = _power(covariance, -0.5, _RIDGE)
    return basis * (basis @ covariance @ basis).diagonal().mean().rsqrt()


def _losses(logits: Tensor, winners: Tensor, alone: float) -> Tensor:
    others = logits.scatter(1, winners, -torch.inf).logsumexp(dim=1, keepdim=True)
    return (softplus(others - logits.gather(1, winners)) + alone * others.relu())[:, 0]


def _opening_losses(logits: Tensor, is_due: Tensor) -> Tensor:
    return softplus(torch.where(is_due, -logits.amax(dim=1), logits.logsumexp(dim=1)))


def levels(inputs: Tensor, negatives: Tensor, veto: float) -> tuple[Tensor, Tensor]:
    """By least squares: c, and v with v·x = 0 on the inputs and −veto on the negatives."""
    kinds = (inputs, negatives)
    inverse = _power(torch.add(*(x.T @ x / len(x) for x in kinds)), -1, _REGRESSION_RIDGE)
    own, others = (inverse @ x.mean(dim=0) for x in kinds)
    return own + others, -veto * others


def _power(moments: Tensor, exponent: float, ridge: float) -> Tensor:
    values, vectors = torch.linalg.eigh(moments.cpu().double())  # MPS has no float64
    factors = (values.clamp(min=0) + ridge * values.mean()) ** exponent
    return (vectors * factors @ vectors.T).to(moments)


class KeyStore:
    """Keys are numbered through all edits."""

    def __init__(self, name: str, width: int, device: torch.device) -> None:
        self._name = name
        self.keys = torch.zeros(0, width, device=device)
        self._replay: dict[str, tuple[Tensor, Tensor, Tensor]] = {}

    def with_replay(self, problem: Problem, superseded: Collection[str]) -> Problem:
        replayed = [own for record, own in self._replay.items() if record not in superseded]
        kinds = zip((problem.inputs, problem.owners, problem.negatives), *replayed, strict=True)
        inputs, owners, negatives = map(torch.cat, kinds)
        return replace(problem, inputs=inputs, owners=owners, negatives=negatives)

    def to_keep(
        self, keys: Tensor, problem: Problem, negatives: Tensor | None = None
    ) -> dict[str, Tensor]:
        """What `add` needs of an edit. Later keys are to stay shut at `negatives`."""
        own = (problem.owners != NONE).nonzero()[:, 0]
        own = own[torch.randperm(len(own))[: _REPLAYED * len(keys)]]
        kept = {"keys": keys, "inputs": problem.inputs[own], "owners": problem.owners[own]}
        kept["negatives"] = keys[:0] if negatives is None else negatives
        return {f"{self._name}.{part}": tensor for part, tensor in kept.items()}

    def add(self, record: str, kept: Mapping[str, Tensor]) -> None:
        if f"{self._name}.keys" not in kept:
            return
        parts = (kept[f"{self._name}.{x}"] for x in ("keys", "inputs", "owners", "negatives"))
        keys, inputs, owners, negatives = (x.to(self.keys.device) for x in parts)
        self.keys = torch.cat([self.keys, keys])
        self._replay[record] = inputs, owners, negatives
