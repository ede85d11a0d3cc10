"""How a tag on one token reaches the end of the prompt, through the model's own attention.

    tag(c) = size · unit(u + c B),   for a code c

u and B are trained once, on generic chats, so that in the next layer a linear reading at the end of
a prompt gives the code of its latest tag, while the model's reply stays as it was.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import torch
from torch import Tensor
from torch.nn.functional import kl_div, normalize
from transformers import PreTrainedTokenizerBase

from retentia.components.data.examples import Example
from retentia.components.editing.keys import whitening
from retentia.components.models.chat import Chat, Message, encode_prompt
from retentia.components.models.decoder import PackedDecoder
from retentia.components.models.ffn import FFN
from retentia.components.models.packing import pack_sequences, shared_length

CODE = 48  # a code's dimensions, which one attention head must have room for
_PAIRS = 80
_CHATS = 8  # in one step
_REPLY_TOKENS = 6  # of a reply, that are to read the code as well
# The weight of reading nothing where the last turn has no tag. A head sees only how far back a tag
# lies, so more would blur which of two is the later.
_STALE = 0.2
_LOUDNESS = 2.0  # a tag's length, in that of the stream
_LOUD_SHARE = 0.35  # of the steps, before the model's replies are held
_KL_WHERE_READ, _KL_WHERE_TAGGED = 1.0, 0.03

Generic = tuple[Chat, Sequence[int], Tensor | None]  # with its tokens, and their stream below


def in_pairs(generic: Sequence[Example], seed: int) -> list[Example]:
    """Chats of two generic questions. The first reply is short, as a taught one is."""
    draws, made = random.Random(seed), []
    for first, second in (draws.choices(generic, k=2) for _ in generic[:_PAIRS]):
        reply = " ".join(first.answer.split()[: draws.randint(1, 3)])
        chat = Chat.from_turns([first.student.user, reply]).then(second.student.user)
        answer = " ".join(second.answer.split(" ")[:_REPLY_TOKENS])
        made.append(Example(chat, chat, answer or second.answer, None, "generic"))
    return made


@dataclass(frozen=True)
class Carrier:
    base: Tensor  # [d]: u
    basis: Tensor  # [CODE, d]: B
    size: Tensor  # that of the stream, in the FFN's units

    def tags(self, codes: Tensor) -> Tensor:
        return normalize(self.base + codes.to(self.base) @ self.basis, dim=-1) * self.size


def train_carrier(
    decoder: PackedDecoder,
    tokenizer: PreTrainedTokenizerBase,
    first: int,
    layer: int,
    chats: Sequence[Generic],
    size: Tensor,
    steps: int,
    seed: int,
) -> Carrier:
    """For tags that `layer` adds to a stream of length `size`, and that the next layer reads.

    The streams of `chats` are those before layer `first`.
    """
    draws, device = random.Random(seed), size.device
    noise = partial(torch.randn, generator=torch.Generator().manual_seed(seed))
    chats = draws.sample(chats, len(chats))
    groups = (chats[start : start + _CHATS] for start in range(0, len(chats), _CHATS))
    samples = [_Sample(decoder, tokenizer, first, layer, group) for group in groups]
    inputs = torch.cat([sample.inputs for sample in samples])
    whiten, width = whitening(inputs, floor=0.01), inputs.shape[1]
    base, basis = (x.to(device).requires_grad_() for x in (noise(width) / 2, noise(CODE, width)))
    reader = inputs.new_zeros(width, CODE).requires_grad_()
    rates = (base, 0.18), (basis, 0.09), (reader, 0.17 / width)
    optimizer = torch.optim.Adam([{"params": [x], "lr": lr} for x, lr in rates], betas=(0.9, 0.95))
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda x: min(1, 2 - 2 * x / steps))
    carrier = Carrier(base, basis, _LOUDNESS * size)
    for step in range(steps):
        sample = samples[step % len(samples)]
        # Each chat's last turn is mostly tagged, and so is the turn before, which must not be read.
        turns = (turn for own in sample.turns for turn in own if len(turn))
        nodes = [int(draws.choice(turn)) for turn in turns if draws.random() < 0.8]
        codes = inputs.new_zeros(len(sample.inputs), CODE)
        codes[nodes] = normalize(noise(len(nodes), CODE), dim=1).to(codes)
        rows = [int(x) for own in sample.reading for x in (own[0], draws.choice(own))]
        wanted = torch.stack([codes[own[-1]].sum(dim=0) for own in sample.turns for _ in range(2)])
        # Until some head attends to tags, the quietest tag is one that none does.
        quiet = step > steps * _LOUD_SHARE
        tags = carrier.tags(codes[nodes]) * (1 + noise(len(nodes), 1) / 10).to(device)
        read, changes = sample.tagged(nodes, tags, rows, quiet)
        weights = wanted.norm(dim=1).clamp(min=_STALE)
        loss = ((read @ whiten @ reader - wanted).square().sum(dim=1) * weights).mean()
        if quiet:
            loss += _KL_WHERE_READ * changes[: len(rows)].mean()
            loss += _KL_WHERE_TAGGED * changes[len(rows) :].sum() / max(1, len(nodes))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return replace(carrier, base=base.detach(), basis=basis.detach())


class _Sample:
    """A few generic chats in one pack, with what the model makes of them without tags."""

    @torch.no_grad()
    def __init__(
        self,
        decoder: PackedDecoder,
        tokenizer: PreTrainedTokenizerBase,
        first: int,
        layer: int,
        chats: Sequence[Generic],
    ) -> None:
        prompts = [len(encode_prompt(tokenizer, chat)) for chat, _, _ in chats]
        tokens = [x[: end + _REPLY_TOKENS] for (_, x, _), end in zip(chats, prompts, strict=True)]
        (pack,) = pack_sequences(tokens, sum(map(len, tokens)))
        known = [x[: len(tokens[i])] for i in pack.members if (x := chats[i][2]) is not None]
        below = decoder.states(
            pack, start=first, hidden=pack.spread(known).to(decoder.device) if known else None
        )
        entry = next(islice(below, layer - first, None))
        self._states = partial(decoder.states, pack, start=layer, hidden=entry)
        self._decoder, self._layer = decoder, layer
        self._outputs: dict[int, Tensor] = {}  # [T, d], each FFN's from the tagging one up

        def note(index: int, ffn: FFN, x: Tensor, *routing: Tensor) -> Tensor:
            if index == layer + 1:
                self.inputs = x.flatten(0, -2).float()  # [T, d], where tags are read
            self._outputs[index] = ffn(x, *routing)
            return self._outputs[index]

        *_, self._last = self._states(
            writes={i: partial(note, i) for i in range(layer, decoder.depth)}
        )
        copies = torch.cat(pack.nodes).bincount()
        self.turns: list[list[Tensor]] = []  # the nodes of each chat's last two turns
        self.reading: list[Tensor] = []  # and its nodes from the prompt's last on
        for member, nodes in zip(pack.members, pack.nodes, strict=True):
            spans = [nodes[x.start : x.stop] for x in _turns(tokenizer, chats[member][0])[-2:]]
            self.turns.append([x[copies[x] == 1] for x in spans])  # a shared one would tag two
            self.reading.append(nodes[prompts[member] - 1 :])

    def tagged(
        self, nodes: list[int], tags: Tensor, rows: list[int], whole_model: bool
    ) -> tuple[Tensor, Tensor]:
        """With `tags` at `nodes`: what is read at `rows`, and the KL from the untagged model at
        `rows` and then at `nodes`. Elsewhere, an FFN is taken to give what it gave without tags.
        """
        device, read = tags.device, []
        tagged, watched = (
            torch.tensor(x, dtype=torch.long, device=device) for x in (nodes, rows + nodes)
        )
        changed = watched.unique()

        def run(index: int, ffn: FFN, x: Tensor, *routing: Tensor) -> Tensor:
            output = self._outputs[index]
            if index == self._layer:
                added = tags * routing[1][tagged].sum(dim=1, keepdim=True) if routing else tags
                return output.index_add(-2, tagged, added.to(output).expand(*x.shape[:-2], -1, -1))
            read.append(x.flatten(0, -2)[rows].float())
            anew = ffn(*(each.index_select(-2, changed) for each in (x, *routing)))
            return output.index_copy(-2, changed, anew)

        streams = self._states(writes={index: partial(run, index) for index in self._outputs})
        *_, last = islice(streams, None if whole_model else 3)
        if not whole_model:
            return read[0], tags.new_zeros(len(watched))
        before, after = (
            self._decoder.logits(x[watched]).log_softmax(-1) for x in (self._last, last)
        )
        return read[0], kl_div(after, before, reduction="none", log_target=True).sum(dim=1)


def _turns(tokenizer: PreTrainedTokenizerBase, chat: Chat) -> list[range]:
    """The positions of each of the user's turns."""
    tokens, spans = encode_prompt(tokenizer, chat), []
    for index, message in enumerate(chat.messages):
        if message.role == "user":
            other = encode_prompt(tokenizer, with_turn(chat, index, "§"))
            closing = shared_length(tokens[::-1], other[::-1])
            spans.append(range(shared_length(tokens, other), len(tokens) - closing))
    return spans


def with_turn(chat: Chat, index: int, content: str) -> Chat:
    messages = [*chat.messages]
    messages[index] = Message("user", content)
    return replace(chat, messages=tuple(messages))
