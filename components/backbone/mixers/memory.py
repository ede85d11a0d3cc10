"""A bank of M associative memories for each of H heads, written by gradient descent in context.

The initial weights are parameters, learned through all of the inner updates. The running weights
belong to one sequence, and live in a `State`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from retentia.components.backbone.interface import RetentiaConfig, State
from retentia.components.backbone.mixers.memory_settings import MemorySettings
from retentia.kernels.memory.dispatch import memory_update
from retentia.kernels.memory.ending import Ending
from retentia.kernels.memory.reference import Writes

_LONGEST_ENDING = 256  # tokens; its table grows with their square


class Rates(NamedTuple):
    """For each token, [B, H, 1, T] or what broadcasts to that."""

    eta: Tensor
    log_alpha: Tensor | None
    log_mu: Tensor | None
    damping: Tensor | float = 1.0  # of the gradient; 1 − μ keeps it from outweighing the erasure


class Memories(nn.Module):
    """Inputs are [B, H, M or 1, T, e]. A state holds, for matrix i, tensors [B, H, M, out, in]:

    start.i      its weights at the start of the chunk
    running.i    S: its weights now, or under `anchor: init` their offset from the initial ones
    momentum.i   m
    """

    def __init__(
        self, count: int, size: int, settings: MemorySettings, chunk: int, config: RetentiaConfig
    ) -> None:
        super().__init__()
        self.settings, self.chunk, self.config = settings, chunk, config
        bank, hidden = (settings.heads, count), settings.expansion * size
        if settings.form == "matrix":
            initial = [torch.eye(size) + 0.1 / size**0.5 * torch.randn(*bank, size, size)]
        else:  # B, then A
            initial = [torch.randn(*bank, hidden, size), torch.randn(*bank, size, hidden)]
            initial[1] *= 0.1 / hidden**0.5
        self.initial = nn.ParameterList(initial)

    def begin(self, state: State, like: Tensor) -> None:
        """Fill an empty state, for the rows and in the dtype of `like`."""
        for index, initial in enumerate([] if state else self.initial):
            weights = initial.to(like.dtype).expand(len(like), *initial.shape)
            zeros = torch.zeros_like(weights)
            state[f"start.{index}"] = weights
            state[f"running.{index}"] = weights if self.settings.anchor == "zero" else zeros
            if self.settings.momentum:
                state[f"momentum.{index}"] = zeros

    def pieces(self, position: int, length: int) -> list[int]:
        """The sizes into which chunk borders cut `length` tokens."""
        first = min(length, self.chunk - position % self.chunk)
        whole, rest = divmod(length - first, self.chunk)
        return [first, *[self.chunk] * whole, *[rest] * (rest > 0)]

    def recall(self, state: State | None, z: Tensor) -> Tensor:
        """M(z) at the chunk's start, or without a state at the initial weights."""
        weights = [x.to(z.dtype) for x in self.initial] if state is None else self._start(state)
        return _forward(weights, z)[-1]

    def write(
        self,
        state: State,
        key: Tensor,
        target: Tensor,
        rates: Rates,
        end: int,
        query: Tensor | None = None,
    ) -> Tensor | None:
        """Teach M(key) = target for tokens of one chunk, which end at position `end`.

        Returns M(query), if there is one.
        """
        settings, weights = self.settings, self._start(state)
        *inner, recalled = _forward(weights, key)
        error = -target.expand_as(recalled) if settings.rule == "hebbian" else recalled - target
        pairs = [(key, error)]  # a matrix's gradient is its error times its input
        if inner:
            before, hidden = inner
            slope = before.sigmoid()
            slope = slope.addcmul(hidden, 1 - slope)  # of SiLU
            pairs = [(key, (error @ weights[1]) * slope), (hidden, error)]

        asked = None if settings.read == "chunk" else query
        plain = asked is None and settings.rule != "dgd" and 1 < key.shape[-2] <= _LONGEST_ENDING
        ending = Ending.of(rates.log_alpha, rates.log_mu, key) if plain else None
        for index, (inputs, errors) in enumerate(pairs):
            initial = self.initial[index].to(key.dtype) if settings.anchor == "init" else None
            size, erasure = self._steps(inputs, errors, rates)
            reads, running, momentum = (
                None,
                state[f"running.{index}"],
                state.get(f"momentum.{index}"),
            )
            if ending is not None:
                running, momentum = ending.write(inputs, errors, size, running, momentum)
            else:
                reads, running, momentum = memory_update(
                    Writes(
                        inputs, size[..., None] * errors, rates.log_alpha, erasure, rates.log_mu
                    ),
                    running,
                    momentum,
                    queries=asked,
                    read="after" if settings.read == "written" else "before",
                    chunk=min(self.chunk, 64),
                    backend=self.config.memory_backend,
                )
            state[f"running.{index}"] = running
            if momentum is not None:
                state[f"momentum.{index}"] = momentum
            if end % self.chunk == 0:
                state[f"start.{index}"] = running if initial is None else running + initial
            if asked is not None and reads is not None:
                reads = reads if initial is None else reads + asked @ initial.mT
                asked = silu(reads) if index + 1 < len(pairs) else reads
        if query is None or asked is None:
            return None if query is None else _forward(weights, query)[-1]
        return query + asked if inner else asked

    def _start(self, state: State) -> list[Tensor]:
        return [state[f"start.{index}"] for index in range(len(self.initial))]

    def _steps(self, inputs: Tensor, errors: Tensor, rates: Rates) -> tuple[Tensor, Tensor | None]:
        """For each token, the factor of its error, and its erasure."""
        settings, gamma = self.settings, rates.eta
        if settings.rule == "dgd":
            squares = inputs.square().sum(-1)
            proximal = settings.step == "proximal"
            gamma = gamma / (1 + gamma * squares if proximal else squares.clamp(min=1))
        size = -gamma * rates.damping
        if settings.clip:
            size = size * errors.square().sum(-1).clamp(min=1).rsqrt()
        return size, gamma if settings.rule == "dgd" else None


def _forward(weights: Sequence[Tensor], z: Tensor) -> list[Tensor]:
    """W z; or B z, SiLU(B z) and M(z)."""
    first = z @ weights[0].mT
    if len(weights) == 1:
        return [first]
    hidden = silu(first)
    return [first, hidden, z + hidden @ weights[1].mT]
