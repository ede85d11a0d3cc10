"""Channels in the last FFN that choose a taught reply's first token, at the cue.

The marker fills the stream there, so that one question's state differs from another's by a small
part. A write that serves the later tokens too does not learn to see that. These channels read only
that part, and train on stored states, without the model.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from retentia.components.cortex.targets import Target
from retentia.components.editing.keys import KeyedWrite, Keys, whitening
from retentia.components.editing.marker import entry_of
from retentia.components.models.decoder import PackedDecoder, Written
from retentia.components.models.delta import Delta
from retentia.components.models.ffn import FFN, activate, read_matrices
from retentia.components.models.packing import Pack
from retentia.components.training.reporting import Reporter
from retentia.kernels.distillation.dispatch import topk_distillation_loss

_WIDTH = 384
_BATCH, _EPOCHS, _LEAST_STEPS = 128, 6, 300
_LR = 3e-3
_NOISE = 0.4  # is added to the whitened inputs
_FLOOR = 0.03  # of that whitening
_UNIT = 0.5  # of D, in the size of the stream's entries
_VETO = 500.0  # by which the gates are lower at other tokens
_OTHERS, _MARGIN = 512, 0.4  # such tokens in a step, and the share of the veto that is to remain
_PRECISION = 100.0  # how much more it counts that the veto is zero at the cue


@torch.no_grad()
def fit_opening(
    decoder: PackedDecoder,
    targets: Sequence[Target],
    writes: Mapping[int, Written],
    elsewhere: Tensor,
    reporter: Reporter,
) -> Delta:
    """For marked `targets`, on top of `writes`. `elsewhere` [M, d] are inputs at other tokens."""
    inputs, streams = _read_cues(decoder, targets, writes)
    firsts = [-len(x.lesson.answer_positions) for x in targets]
    tops = ((x.indices[at], x.logprobs[at]) for x, at in zip(targets, firsts, strict=True))
    wanted = [torch.stack(x).to(inputs.device) for x in zip(*tops, strict=True)]
    layout, mean = decoder.layout, inputs.mean(dim=0)
    ffn, width = layout.ffns[-1], len(mean)
    is_gated = "gate_proj" in read_matrices(ffn)
    constant, veto = (x.to(mean) for x in _readers(inputs, elsewhere))
    basis = whitening(inputs - mean, _FLOOR)
    # Each kind of token is centred on its own mean, or their distance could outweigh the veto.
    means = torch.outer(constant, mean) + torch.outer(veto, mean - elsewhere.mean(dim=0)) / _VETO
    basis = (torch.eye(width).to(mean) - means) @ basis
    white, level, vetoed = inputs @ basis, inputs @ constant, inputs @ veto
    unit = _UNIT * streams.square().mean().sqrt()

    keys = (torch.randn(_WIDTH, width) / width**0.5).to(mean).requires_grad_()
    biases, down = (mean.new_zeros(x, requires_grad=True) for x in (_WIDTH, (_WIDTH, width)))
    optimizer = torch.optim.Adam([keys, biases, down], _LR)
    steps = max(_LEAST_STEPS, _EPOCHS * len(inputs) // _BATCH)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for step in range(steps):
        reporter.progress(step, steps, "openings")
        rows = torch.randint(len(inputs), (_BATCH,)).to(inputs.device)
        blurred = white[rows] + _NOISE * torch.randn(_BATCH, width).to(white)
        with torch.enable_grad():
            gates = blurred @ keys.T + torch.outer(level[rows], biases) + vetoed[rows, None]
            features = activate(ffn, *((gates, level[rows, None]) if is_gated else (None, gates)))
            last = layout.norm((streams[rows] + unit * features @ down).to(decoder.model.dtype))
            loss = topk_distillation_loss(
                last,
                layout.head.weight,
                wanted[0][rows],
                wanted[1][rows],
                bias=layout.head.bias,
                softcap=layout.logit_softcap,
                scale=layout.logit_scale,
            ).mean()
            gate = keys @ basis.T + torch.outer(biases, constant) + veto
            others = elsewhere[torch.randint(len(elsewhere), (_OTHERS,))]
            leaks = ((others @ gate.T) / _VETO + _MARGIN).relu().square().mean(dim=0).sum()
        optimizer.zero_grad()
        torch.autograd.backward([loss, leaks])
        optimizer.step()
        schedule.step()
    reporter.log({"opening_loss": loss.item()})
    units = torch.full_like(biases, float(unit) / (layout.ffn_scale or 1))
    write = KeyedWrite(ffn, Keys(gate, constant.expand_as(gate)), units, down.detach().T)
    return {f"{decoder.depth - 1}.{name}": x.detach().cpu() for name, x in write.delta().items()}


def _read_cues(
    decoder: PackedDecoder, targets: Sequence[Target], writes: Mapping[int, Written]
) -> tuple[Tensor, Tensor]:
    """The last FFN's inputs and the final streams, [N, d] each."""
    prompts = [x.lesson.student[: x.lesson.answer_positions.start + 1] for x in targets]
    last, seen, found = decoder.depth - 1, list[Tensor](), dict[int, Tensor]()

    def tap(ffn: FFN, x: Tensor) -> Tensor:
        seen[:] = [x.flatten(0, -2)]
        return writes[last](ffn, x) if last in writes else ffn(x)

    def read(pack: Pack) -> None:
        entries = [entry_of(targets[x])[: len(prompts[x])] for x in pack.members]
        cues = torch.stack([nodes[-1] for nodes in pack.nodes]).to(decoder.device)
        rows, places = cues.unique(return_inverse=True)
        hidden, tapped = pack.spread(entries).to(decoder.device), {**writes, last: tap}
        *_, final = decoder.states(pack, start=min(writes), hidden=hidden, writes=tapped, rows=rows)
        both = torch.stack([seen[0][places], final[cues]], dim=1).float()
        found.update(zip(pack.members, both, strict=True))

    decoder.read_packs(prompts, read)
    inputs, streams = torch.stack([found[x] for x in range(len(targets))]).unbind(1)
    return inputs, streams


def _readers(own: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """By least squares: c, which gives 1 on both kinds, and v, which gives 0 and −_VETO."""
    own, others = own.cpu().double(), others.cpu().double()
    moments = _PRECISION * own.T @ own / len(own) + others.T @ others / len(others)
    moments.diagonal().add_(1e-2 * others.square().mean())
    means = torch.stack([_PRECISION * own.mean(dim=0), others.mean(dim=0)], dim=1)
    one, other = torch.linalg.solve(moments, means).T.float()
    return one + other, -_VETO * other
