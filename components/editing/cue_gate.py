"""Channels in the last FFN that write the cue, where a prompt asks for what was taught."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from retentia.components.cortex.targets import Lesson
from retentia.components.cortex.writes.shut import fit_classifier
from retentia.components.editing.keys import SHARPNESS, KeyedWrite, Keys
from retentia.components.editing.recite_keys import (
    NONE,
    FitSettings,
    Problem,
    fit_competing_keys,
    levels,
)
from retentia.components.models.decoder import PackedDecoder
from retentia.components.models.delta import Delta
from retentia.components.training.reporting import Reporter

_KEYS = 128  # the most. Neighbouring answers share one.
_VETO = 50.0
_LEAST = 1000  # prompts of each kind. Fewer would be outweighed, and so they are repeated.
_OPENING = 5  # the tokens by which answers are told apart


@dataclass(frozen=True)
class PromptEnds:
    """The last FFN's inputs at the last token of each lesson's prompt."""

    lessons: Sequence[Lesson]
    inputs: Tensor  # [lessons, d]

    def nearest_to(self, others: "PromptEnds", count: int) -> list[Lesson]:
        scores = self.inputs @ fit_classifier(others.inputs, self.inputs)
        return [self.lessons[x] for x in scores.argsort(descending=True)[:count].tolist()]


def fit_gate(
    decoder: PackedDecoder,
    taught: PromptEnds,
    kept: PromptEnds,
    elsewhere: Tensor,
    written: Tensor,
    threshold: float,
    reporter: Reporter,
) -> Delta:
    """Each channel adds `written` [d], times the logit by which it is above the `threshold`.

    `elsewhere` [N, d] are inputs at which no prompt ends. A write that grew any faster with the
    logit would overflow in float16.
    """
    answers: dict[object, int] = {}
    openings = ((x.record, x.student[x.answer_positions.start + 1 :]) for x in taught.lessons)
    numbers = [answers.setdefault((x, y[:_OPENING]), len(answers)) for x, y in openings]
    owners = torch.tensor(numbers) * min(len(answers), _KEYS) // len(answers)
    others = kept.inputs.repeat(max(1, _LEAST // len(kept.inputs)), 1)
    copies = max(1, len(others) // len(owners))
    owners = pad(owners.repeat(copies), (0, len(others)), value=NONE).to(elsewhere.device)
    inputs = torch.cat([taught.inputs.repeat(copies, 1), others])
    caution = copies * len(numbers) / len(others)  # so that both kinds weigh the same
    settings = FitSettings(18, 0.003, 0.9, -threshold, caution=caution, shared=True, alike=True)
    problem = Problem(inputs, owners, elsewhere, _VETO)
    keys, loss = fit_competing_keys(problem, inputs[:0], settings, reporter.progress)
    reporter.log({"gate_loss": loss})

    layout, ones = decoder.layout, levels(inputs, elsewhere, 0)[0].expand_as(keys)
    unit = torch.full_like(keys[:, 0], 1 / SHARPNESS / (layout.ffn_scale or 1))
    down = written[:, None].expand(-1, len(keys))
    write = KeyedWrite(layout.ffns[-1], Keys(SHARPNESS * keys, ones), unit, down)
    return {f"{decoder.depth - 1}.{name}": x.detach().cpu() for name, x in write.delta().items()}
