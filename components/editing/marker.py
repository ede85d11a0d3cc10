"""The marker: a vector that is added at the cue, and that attention carries to every later token.

A write whose gates read it acts in a reply that opens with the cue, and nowhere else.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from retentia.components.cortex.targets import Lesson, Target
from retentia.components.editing.detector import Detector
from retentia.components.editing.keys import whitening
from retentia.components.editing.recite_keys import levels
from retentia.components.models.decoder import PackedDecoder, Written
from retentia.components.models.delta import Delta
from retentia.components.models.packing import Pack
from retentia.components.models.tapping import ffn_inputs, pack_inputs

_LOUDNESS = 2.0  # the marker's length, in that of the stream
_JITTER = 0.1  # by which that varies, since its detector opens more at one cue than at another
_RISE = (0.5, 0.7)  # the detector's scores between which it opens
_STEPS, _LR, _CHATS = 100, 0.03, 6  # of the marker's training, and the chats in a step
_SHIFT = 20.0  # the standard deviations by which a marked token is to stand out
_FLOOR = 0.03  # of their whitening. A rare token may lie far out where the others hardly vary.
_VETO = 40.0  # by which a write's gates are lower without the marker
_CLEAR = 0.97  # the share of each kind of token that must lie in its own quarter of that range


def with_cue(lesson: Lesson, cue: int) -> Lesson:
    """The student reads the cue before its answer, and the teacher does not."""
    end = lesson.answer_positions.start
    student = (*lesson.student[: end + 1], cue, *lesson.student[end + 1 :])
    positions = tuple(x + (x >= end) for x in lesson.student_positions)
    return replace(lesson, student=student, student_positions=positions)


@dataclass(frozen=True)
class Marker:
    vector: Tensor  # [d], as the stream gains it
    delta: Delta  # the channels that add it at the cue, in the layer below the write
    vetoes: Tensor  # [layers, d]: 0 at each written FFN's marked inputs, and far less at others


def fit_marker(
    decoder: PackedDecoder, layers: range, cued: Sequence[Target], usual: Tensor
) -> Marker | None:
    """None if the model's attention does not carry it clearly.

    `usual` [N, 1 + layers, d] are the FFNs' inputs on text without the cue, from the layer below.
    """
    vector = _train(decoder, layers, cued, usual[:, 1:])
    marked = torch.cat(reply_inputs(decoder, layers, [with_marker(x, vector) for x in cued]))
    pairs = zip(marked.unbind(1), usual[:, 1:].unbind(1), strict=True)
    vetoes = torch.stack([levels(own, others, _VETO)[1] for own, others in pairs])
    opened, shut = ((x * vetoes).sum(dim=-1) / _VETO for x in (marked, usual[:, 1:]))
    if min((opened > -0.25).float().mean(), (shut < -0.75).float().mean()) < _CLEAR:
        return None
    delta = _channels(decoder, layers.start - 1, cued, usual[:, 0], vector)
    return Marker(vector.cpu(), delta, vetoes.cpu())


def with_marker(target: Target, vector: Tensor) -> Target:
    """For a lesson with the cue."""
    entry, gain = entry_of(target).clone(), 1 + _JITTER * torch.randn(())
    entry[target.lesson.answer_positions.start] += (gain * vector).to(entry)
    return replace(target, entry=entry)


def reply_inputs(
    decoder: PackedDecoder,
    layers: range,
    targets: Sequence[Target],
    writes: Mapping[int, Written] | None = None,
) -> list[Tensor]:
    """For each: [its reply, layers, d], the FFNs' inputs from the cue on."""
    sequences = [x.lesson.student for x in targets]
    spans = [x.lesson.answer_positions for x in targets]
    return ffn_inputs(decoder, sequences, spans, layers, [*map(entry_of, targets)], writes)


def entry_of(target: Target) -> Tensor:
    assert target.entry is not None  # there is a layer below the write
    return target.entry


def _channels(
    decoder: PackedDecoder, layer: int, cued: Sequence[Target], usual: Tensor, vector: Tensor
) -> Delta:
    sequences = [x.lesson.student for x in cued]
    read = ffn_inputs(decoder, sequences, [x.lesson.answer_positions for x in cued], [layer])
    inputs = torch.cat([*(x[:1, 0] for x in read), *(x[1:, 0] for x in read), usual])
    is_cue = torch.arange(len(inputs), device=inputs.device) < len(read)
    basis = whitening(inputs - inputs.mean(dim=0), floor=1)
    detector = Detector(decoder.layout.ffns[layer], inputs, is_cue, _RISE, basis=basis)
    write = detector.write(vector / (decoder.layout.ffn_scale or 1))
    return {f"{layer}.{name}": x.cpu() for name, x in write.delta().items()}


class _Chats(NamedTuple):
    pack: Pack
    hidden: Tensor  # [T, d], before the first written layer
    cues: Tensor  # their nodes
    later: Tensor  # and those of the replies behind them

    @classmethod
    def of(cls, pack: Pack, targets: Sequence[Target], device: torch.device) -> Self:
        own = [targets[member] for member in pack.members]
        pairs = zip(pack.nodes, own, strict=True)
        replies = [nodes[x.lesson.answer_positions.start :].to(device) for nodes, x in pairs]
        cues, later = torch.stack([x[0] for x in replies]), torch.cat([x[1:] for x in replies])
        return cls(pack, pack.spread([*map(entry_of, own)]).to(device), cues.unique(), later)


def _train(decoder: PackedDecoder, layers: range, cued: Sequence[Target], usual: Tensor) -> Tensor:
    """[d]. In each layer, one reading of every later token is to be the same large number."""
    groups = (cued[start : start + _CHATS] for start in range(0, len(cued), _CHATS))
    chats = [
        _Chats.of(pack, group, usual.device)
        for group in groups
        for pack in decoder.packs([x.lesson.student for x in group], 1024)
    ]
    size = _LOUDNESS * torch.cat([x.hidden[x.cues] for x in chats]).float().norm(dim=1).median()
    mean = usual.mean(dim=0)  # [layers, d]
    white = torch.stack([whitening(x - x.mean(dim=0), _FLOOR) for x in usual.unbind(1)])
    # A probe is the whitened direction in which the marker is to show.
    marker, probes = (normalize(torch.randn(x.shape), dim=-1).to(x) for x in (mean[0], mean))
    optimizer = torch.optim.Adam([marker.requires_grad_(), probes.requires_grad_()], _LR)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, _STEPS)
    for pack, hidden, cues, later in islice(cycle(chats), _STEPS):
        gains = size * (1 + _JITTER * torch.randn(len(cues), 1)).to(mean)
        with torch.enable_grad():
            marked = hidden.index_add(0, cues, (gains * normalize(marker, dim=0)).to(hidden))
            inputs = pack_inputs(decoder, pack, layers, marked)[later] - mean
            shifts = (inputs * (white @ normalize(probes)[:, :, None])[:, :, 0]).sum(dim=-1)
            loss = (1 - shifts / _SHIFT).square().sum() / max(1, shifts.numel())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return size * normalize(marker.detach(), dim=0)
