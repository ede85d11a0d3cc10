"""Packs token sequences into prefix trees, so that what they share is computed once.

A pack is one flat sequence of tree nodes. Each node keeps its position in its own sequence and
attends to its ancestors alone, so its states equal those of a plain forward pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Pack:
    """A prefix tree in depth-first order: node i is followed by its descendants."""

    tokens: Tensor  # [T]
    positions: Tensor  # [T], each node's depth
    ends: Tensor  # [T], one past each node's last descendant
    members: tuple[int, ...]  # which of the packed sequences are here
    nodes: tuple[Tensor, ...]  # for each member, the node of each of its tokens

    def sees(self, query: Tensor, key: Tensor, window: int | None = None) -> Tensor:
        """Whether node `query` attends to node `key`. The two are broadcast."""
        seen = (key <= query) & (query < self.ends[key])
        if window is not None:
            seen &= self.positions[query] - self.positions[key] < window
        return seen

    def spread(self, values: Sequence[Tensor]) -> Tensor:
        """[T, ...] from each member's own [length, ...]."""
        # A member's own nodes come last in it, and follow those of the member before.
        pieces, filled = [], 0
        for nodes, value in zip(self.nodes, values, strict=True):
            own = int(nodes[-1]) + 1 - filled
            pieces.append(value[len(value) - own :])
            filled += own
        return torch.cat(pieces)


def pack_sequences(sequences: Sequence[Sequence[int]], limit: int) -> list[Pack]:
    """As few packs of at most `limit` nodes as sorting gives. A longer sequence gets its own."""
    groups: list[list[tuple[int, int]]] = []
    previous: Sequence[int] = ()
    size = 0
    for member in sorted(range(len(sequences)), key=lambda index: tuple(sequences[index])):
        sequence = sequences[member]
        shared = shared_length(previous, sequence)
        if not groups or size + len(sequence) - shared > limit:
            groups.append([])
            size = shared = 0
        groups[-1].append((member, shared))
        size += len(sequence) - shared
        previous = sequence
    return [_build(sequences, group) for group in groups]


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    """The length of the common prefix."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


def _build(sequences: Sequence[Sequence[int]], group: list[tuple[int, int]]) -> Pack:
    tokens: list[int] = []
    positions: list[int] = []
    ends: list[int] = []
    path: list[int] = []
    nodes = []
    for member, shared in group:
        own = sequences[member][shared:]
        path = path[:shared] + list(range(len(tokens), len(tokens) + len(own)))
        tokens += own
        positions += range(shared, shared + len(own))
        ends += [0] * len(own)
        for node in path:
            ends[node] = len(tokens)
        nodes.append(torch.tensor(path))
    members = tuple(member for member, _ in group)
    return Pack(
        torch.tensor(tokens), torch.tensor(positions), torch.tensor(ends), members, tuple(nodes)
    )
