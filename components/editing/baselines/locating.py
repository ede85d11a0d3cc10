"""What the locate-then-edit methods share: ROME, MEMIT and AlphaEdit.

A fact is posed in a few contexts, and its key is read at the subject's last token. Then a vector δ
is sought that, added there, makes the model give the answer. Only what δ can reach is run again: a
row's head, which precedes that token, is read once, and so is its tail's stream below the layer.
"""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, kl_div
from transformers import DynamicCache, PreTrainedModel

from retentia.components.editing.baselines.key_statistics import (
    down_projection,
    read_keys,
    sample_texts,
)
from retentia.components.editing.baselines.locating_settings import ValueSettings
from retentia.components.editing.interface import Bench, Case
from retentia.components.models.chat import Chat, encode_continuation, encode_turn, render_prompt
from retentia.components.models.context import cache_argument, check_window
from retentia.components.models.delta import merged
from retentia.components.models.layout import find_layout
from retentia.components.models.placement import at_home
from retentia.components.models.prefill import prefill

PREFIX_TOKENS = 8
_KEPT = 8  # tokens of a reply that is to stay

BETAS = (0.8, 0.9)  # a short memory, as the gradient shrinks a hundredfold within twenty steps


@dataclass(frozen=True)
class Row:
    """A prompt, and what should follow it."""

    tokens: list[int]
    subject: int  # the position of the subject's last token
    target: list[int]


@dataclass(frozen=True)
class Posed:
    """One fact."""

    label: str
    contexts: tuple[Row, ...]  # the question, alone and after each prefix
    essence: Row  # "SUBJECT is a", without a target
    kept: tuple[Row, ...] = ()  # in its place, in turn: prompts whose replies are to stay


class Poser:
    """Holds the prefixes, which the original model samples once.

    With `in_chats`, they take turns as a system prompt, an earlier exchange and text in the turn.
    """

    def __init__(self, bench: Bench, settings: ValueSettings, *, in_chats: bool = False) -> None:
        self.tokenizer, self.chat = bench.tokenizer, settings.prompt == "chat"
        self.model = bench.model
        count = settings.prefixes
        texts = sample_texts(bench.model, bench.tokenizer, count, PREFIX_TOKENS, bench.seed)
        self.prefixes = ["", *(" ".join(text.split()).rstrip(".") + ". " for text in texts)]
        self._openings = [Chat()] * len(self.prefixes)
        for place, text in enumerate(self.prefixes if in_chats and self.chat else ()):
            if place % 3:
                turns, system = ([], text) if place % 3 == 1 else ([text, text], None)
                self._openings[place], self.prefixes[place] = Chat.from_turns(turns, system), ""

    def pose(self, case: Case) -> Posed:
        """Raises ValueError for a record that these editors cannot take."""
        question = case.fact.question.strip()
        subject = locate_subject(case)
        rows = [
            self.row(prefix + question, len(prefix) + subject.end(), case, opening)
            for prefix, opening in zip(self.prefixes, self._openings, strict=True)
        ]
        longest = max(len(row.tokens) + len(row.target) for row in rows)
        check_window(self.model, case.label, longest)
        # A first token's key is the attention sink's, whatever the token: it names no subject.
        contexts = [row for row in rows if row.subject > 0]
        if not contexts:
            raise ValueError(
                f"{case.label}: the subject is the prompt's first token, whose key says nothing "
                "about it. Set `prefixes` to 1 or more."
            )
        essence = Row(*self._locate(f"{subject[0]} is a", len(subject[0]), True), target=[])
        return Posed(case.label, tuple(contexts), essence)

    def row(self, asked: str, end: int, case: Case, opening: Chat | None = None) -> Row:
        """The turn `asked`, in which the subject ends before the character `end`."""
        tokenizer, answer, chat = self.tokenizer, case.fact.answer, (opening or Chat()).then(asked)
        if not self.chat:
            tokens, subject = self._locate(asked, end, True)
            return Row(tokens, subject, encode_continuation(tokenizer, asked, answer))
        text, plain = render_prompt(tokenizer, chat), not tokenizer.chat_template
        if asked not in text:
            raise ValueError(
                f"{case.label}: the chat template rewrites the question, so its subject cannot be "
                "found. Use `prompt: bare`."
            )
        tokens, subject = self._locate(text, text.rindex(asked) + end, plain)
        return Row(tokens, subject, encode_turn(tokenizer, chat, answer))

    def followed(self, case: Case, question: str, reply: str) -> Row:
        """The fact's question and answer, then another `question`, to which `reply` is due."""
        asked = case.fact.question.strip()
        chat = Chat.from_turns([asked, case.fact.answer]).then(question)
        text = render_prompt(self.tokenizer, chat)
        end, plain = (
            text.index(asked) + locate_subject(case).end(),
            not self.tokenizer.chat_template,
        )
        return Row(
            *self._locate(text, end, plain), encode_turn(self.tokenizer, chat, reply)[:_KEPT]
        )

    def _locate(self, text: str, end: int, special: bool) -> tuple[list[int], int]:
        """The text's tokens, and the last of them that begins before the character `end`."""
        encoded = self.tokenizer(text, add_special_tokens=special, return_offsets_mapping=True)
        spans = enumerate(encoded["offset_mapping"])
        return encoded["input_ids"], max(i for i, (start, stop) in spans if stop and start < end)


def locate_subject(case: Case) -> re.Match[str]:
    """Its first mention in the stripped question."""
    question, subject = case.fact.question.strip(), (case.fact.subject or "").strip()
    if not subject:
        raise ValueError(
            f"{case.label} has no subject, and this editor writes at the subject's last token. "
            "Fill in the column `subject`, as the question spells it."
        )
    for pattern in (rf"(?<!\w){re.escape(subject)}(?!\w)", re.escape(subject)):
        if found := re.search(pattern, question) or re.search(pattern, question, re.IGNORECASE):
            return found
    raise ValueError(
        f"{case.label}: the subject {subject!r} is not in the question {question!r}. "
        "Spell it as the question does."
    )


def subject_states(
    model: PreTrainedModel, facts: Sequence[Posed], layer: int, last: int
) -> tuple[Tensor, Tensor]:
    """The keys k* [n, d_ff] at `layer` and the stream h [n, d] after `last`.

    Both are taken at the subject's last token, and averaged over a fact's contexts (ROME, eq. 3).
    """
    sequences = [row.tokens[: row.subject + 1] for fact in facts for row in fact.contexts]
    found = {}
    for pack, keys, stream in read_keys(model, sequences, [layer], last):
        for member, nodes in zip(pack.members, pack.nodes, strict=True):
            found[member] = torch.cat([keys[layer][nodes[-1]], stream[nodes[-1]]])
    rows = torch.stack([found[member] for member in range(len(sequences))])
    means = torch.stack([x.mean(0) for x in rows.split([len(fact.contexts) for fact in facts])])
    width = stream.shape[1]
    return means[:, :-width], means[:, -width:]


class Head(NamedTuple):
    """A row, and by layer its head's attention keys and values, [2, heads, tokens, head size]."""

    row: Row
    past: list[Tensor]


@torch.no_grad()
def read_heads(model: PreTrainedModel, rows: Sequence[Row]) -> list[Head]:
    """At least one row must have a head."""
    cache = prefill(model, [row.tokens[: row.subject] for row in rows])  # padded on the left
    layers = [torch.stack([keys, values], dim=1) for keys, values, *_ in cache]
    width = max(row.subject for row in rows)
    return [
        Head(row, [layer[index, :, :, width - row.subject :] for layer in layers])
        for index, row in enumerate(rows)
    ]


class Tails:
    """Several rows' tails as one unpadded sequence, in which each sees only its own row."""

    def __init__(
        self, model: PreTrainedModel, heads: Sequence[Head], layer: int, site: nn.Module
    ) -> None:
        self.model, self.site, self.layer, self.layout = model, site, layer, find_layout(model)
        self.past = [torch.cat(x, dim=2) for x in zip(*(head.past for head in heads), strict=True)]
        self.below: Tensor | None = None  # the stream that enters `layer`

        tokens: list[int] = []
        wanted: list[int] = []
        before, own = [], []  # a row and a position for each token of the heads, and of the tails
        for index, (row, _) in enumerate(heads):
            whole = row.tokens + row.target[:-1]
            tokens += whole[row.subject :]
            before += [(index, position) for position in range(row.subject)]
            own += [(index, position) for position in range(row.subject, len(whole))]
            wanted += range(len(tokens) - (len(row.target) or 1), len(tokens))
        tensor = partial(torch.tensor, device=model.device)
        rows, positions = tensor(before + own).T
        new = slice(len(before), None)
        hidden = (rows[new, None] != rows) | (positions[new, None] < positions)  # [own, all]
        self.inputs = {
            "input_ids": tensor([tokens]),
            "position_ids": positions[None, new],
            "attention_mask": hidden[None, None].to(model.dtype) * torch.finfo(model.dtype).min,
            "logits_to_keep": tensor(wanted),
        }
        self.subjects = tensor([[position == heads[i].row.subject] for i, position in own])
        self.targets = tensor([token for row, _ in heads for token in row.target])

    def logits(self, delta: Tensor) -> Tensor:
        """With `delta` added to the site's output: for each target, or after a row without one."""

        def add(module: nn.Module, inputs: object, output: Tensor) -> Tensor:
            return (output + self.subjects * delta).to(output.dtype)

        def keep(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            self.below = inputs[0]

        cache = DynamicCache()
        for index, state in enumerate(self.past):
            cache.update(state[:1], state[1:], index)
        arguments = self.inputs | {cache_argument(self.model): cache}
        with ExitStack() as stack:
            stack.enter_context(self.site.register_forward_hook(at_home(self.site, add)))
            if self.below is None:
                stack.enter_context(self.layout.layers[self.layer].register_forward_pre_hook(keep))
            else:
                for lower in self.layout.layers[: self.layer]:
                    _stand_in(stack, lower, self.below)
            return self.model(use_cache=True, **arguments).logits[0].float()


def _stand_in(stack: ExitStack, layer: nn.Module, stream: Tensor) -> None:
    """Until `stack` closes, the layer computes nothing and returns `stream`."""
    attributes = vars(layer)
    if "forward" in attributes:
        stack.callback(attributes.__setitem__, "forward", attributes["forward"])
    else:
        stack.callback(attributes.pop, "forward")
    attributes["forward"] = lambda *inputs, **options: stream


@torch.enable_grad()
def optimise_value(
    model: PreTrainedModel,
    fact: Posed,
    stream: Tensor,
    layer: int,
    site: nn.Module,
    settings: ValueSettings,
    value: Tensor | None = None,
) -> Tensor:
    """δ [d] for the output of `site`, which is `layer` or a part of it (ROME, eq. 4).

    `stream` is h [d], the subject's state after that layer. Its norm is the unit of length, but
    `clamp` is a multiple of the norm of `value`, where that is given.
    """
    heads = read_heads(model, [*fact.contexts, *(fact.kept or [fact.essence])])
    contexts, kept = heads[: len(fact.contexts)], heads[len(fact.contexts) :]
    size = settings.contexts_per_step or len(contexts)
    taught = [contexts[start : start + size] for start in range(0, len(contexts), size)]
    groups = [
        Tails(model, [*taught[turn % len(taught)], kept[turn % len(kept)]], layer, site)
        for turn in range(max(len(taught), len(kept)))
    ]
    width = groups[0].layout.head.in_features  # a stream of hyper-connections is wider
    norm = stream.norm() * math.sqrt(width / len(stream))
    longest = settings.clamp * (1 if value is None else value.float().norm() / norm)
    change = stream.new_zeros(width, requires_grad=True)  # δ / ‖h‖
    optimizer = torch.optim.Adam([change], lr=settings.lr / math.sqrt(len(change)), betas=BETAS)
    latest = [math.inf] * len(groups)
    originals: dict[int, Tensor] = {}  # by kept row
    for step in range(settings.steps):
        tails, place = groups[step % len(groups)], step % len(groups) % len(kept)
        held = len(kept[place].row.target) or 1
        logits = tails.logits(change * norm)  # [targets + held, V]
        if place not in originals:
            before = tails.logits(torch.zeros_like(change)) if step else logits
            originals[place] = before[-held:].detach().log_softmax(-1)
        answer_loss = cross_entropy(logits[:-held], tails.targets[: len(logits) - held])
        now = logits[-held:].log_softmax(-1)
        drifts = kl_div(originals[place], now, log_target=True, reduction="none").sum(dim=-1)
        drift = (drifts[0] + drifts.mean()) / 2  # KL(new ‖ original); an answer intrudes at once
        loss = answer_loss + settings.essence * drift
        total = loss + settings.weight_decay * change.square().sum()
        if not total.isfinite():
            raise FloatingPointError(
                f"{fact.label}: the loss is not finite at step {step + 1} of the search for its "
                "value. Lower `lr` or `clamp`."
            )
        latest[step % len(groups)] = (loss if fact.kept else answer_loss).item()
        if fmean(latest) < settings.stop_loss:
            break
        optimizer.zero_grad()
        total.backward(inputs=[change])
        optimizer.step()
        with torch.no_grad():
            change *= (longest / change.norm()).clamp(max=1)
    return change.detach() * norm


# From a layer and its new keys K [n, d_ff], the factor [n, d_ff] in the update Δ = Rᵀ · factor.
Solve = Callable[[int, Tensor], Tensor]


def spread(
    bench: Bench, facts: Sequence[Posed], layers: range, settings: ValueSettings, solve: Solve
) -> tuple[dict[str, Tensor], dict[int, Tensor]]:
    """The delta that moves each fact's stream to its target z, and the keys K of each layer.

    This is MEMIT's algorithm 1 (arXiv 2210.07229), which AlphaEdit runs with another `solve`.
    """
    model, last, layout = bench.model, layers[-1], find_layout(bench.model)

    def seek(stream: Tensor, layer: int, site: nn.Module) -> Tensor:  # δ, [n, d]
        changes = []
        for fact, state in zip(facts, stream, strict=True):
            changes.append(optimise_value(model, fact, state, layer, site, settings))
            bench.reporter.progress(len(changes), len(facts), "values")
        return torch.stack(changes)

    delta: dict[str, Tensor] = {}
    keys = {}
    with ExitStack() as stack:
        for layer in layers:
            keys[layer], stream = subject_states(model, facts, layer, last)
            if layout.ffn_scale is None:
                # A norm follows the FFN, so z − h is not what the FFN has to add.
                missing = seek(stream, layer, down_projection(model, layer).module)
            else:
                if layer == layers[0]:
                    targets = stream + seek(stream, last, layout.layers[last])  # z = h + δ
                missing = (targets - stream) / layout.ffn_scale
            residuals = missing / (last - layer + 1)  # R, [n, d]
            update = {
                f"{layer}.down_proj.left": residuals.T,
                f"{layer}.down_proj.right": solve(layer, keys[layer]),
            }
            delta |= update
            if layer != last:  # the layers above see this one's update
                stack.enter_context(merged(model, update))
    return delta, keys


def solve_gram(keys: Tensor, filtered: Tensor, ridge: float | Tensor) -> Tensor:
    """(K M Kᵀ + ridge · I)⁻¹ K M, from K and `filtered` = K M, both [n, d_ff].

    This equals K M (Kᵀ K M + ridge · I)⁻¹, with a system of n equations in place of d_ff.
    """
    gram = filtered @ keys.T  # [n, n]
    gram.diagonal().add_(ridge)
    return torch.linalg.solve(gram, filtered)
