"""What FFNs read at chosen tokens."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice

import torch
from torch import Tensor

from retentia.components.models.decoder import PackedDecoder, Written
from retentia.components.models.ffn import FFN
from retentia.components.models.packing import Pack


@torch.no_grad()
def ffn_inputs(
    decoder: PackedDecoder,
    sequences: Sequence[Sequence[int]],
    spans: Sequence[range],
    layers: Sequence[int],
    entries: Sequence[Tensor] | None = None,
    writes: Mapping[int, Written] | None = None,
) -> list[Tensor]:
    """For each sequence: [its span, layers, d], in float32.

    `entries` are the sequences' streams before the first of `layers`, which spare those below.
    """
    found: dict[int, Tensor] = {}

    def read(pack: Pack) -> None:
        hidden = (
            pack.spread([entries[x][: spans[x].stop] for x in pack.members]) if entries else None
        )
        inputs = pack_inputs(decoder, pack, layers, hidden, writes)
        for member, nodes in zip(pack.members, pack.nodes, strict=True):
            found[member] = inputs[nodes[spans[member].start : spans[member].stop]]

    decoder.read_packs([x[: span.stop] for x, span in zip(sequences, spans, strict=True)], read)
    return [found[member] for member in range(len(sequences))]


def pack_inputs(
    decoder: PackedDecoder,
    pack: Pack,
    layers: Sequence[int],
    hidden: Tensor | None = None,
    writes: Mapping[int, Written] | None = None,
) -> Tensor:
    """[T, layers, d], from the stream `hidden` before the first of them or from the tokens."""
    seen: dict[int, Tensor] = {}

    def tap(layer: int, ffn: FFN, x: Tensor, *routing: Tensor) -> Tensor:
        seen[layer] = x.flatten(0, -2).float()
        if layer == layers[-1]:
            return x  # nothing reads on
        return writes[layer](ffn, x, *routing) if writes and layer in writes else ffn(x, *routing)

    start, hidden = (0, None) if hidden is None else (layers[0], hidden.to(decoder.device))
    taps = dict(writes or {}) | {layer: partial(tap, layer) for layer in layers}
    streams = decoder.states(pack, start=start, hidden=hidden, writes=taps)
    next(islice(streams, layers[-1] + 1 - start, None))
    return torch.stack([seen[layer] for layer in layers], dim=1)
