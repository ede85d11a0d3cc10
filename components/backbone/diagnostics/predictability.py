"""How well the state at a group's entry predicts the gates of an identityHC model."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from retentia.components.backbone.diagnostics.tracing import residual_of, tracing
from retentia.components.backbone.residuals.gated import Gated
from retentia.components.training.fitting import Draw, Fitting
from retentia.components.training.regimen import Regimen
from retentia.components.training.sequences import Sequences

_SIDES = ("read", "write")


class Predictors(nn.Module):
    """One for each sublayer and gate, in the teacher's form and starting from its weights."""

    totals: Tensor

    def __init__(self, teacher: Gated, group: int) -> None:
        super().__init__()
        self.group = group
        self.sides = nn.ModuleList(copy.deepcopy([teacher.reads, teacher.writes]))
        self.requires_grad_(True)
        # The sum of the teacher's gates over the training steps, which gives the constant.
        self.register_buffer("totals", torch.zeros(2, len(teacher.reads), teacher.streams))

    def forward(self, states: list[Tensor]) -> Tensor:
        """[2, sublayers, N, n], write gates halved, from the state before each sublayer."""
        entries = [states[index - index % self.group] for index in range(len(states))]
        sides: Any = self.sides
        logits = [[gate(x) for gate, x in zip(side, entries, strict=True)] for side in sides]
        return torch.stack([torch.stack(side) for side in logits]).sigmoid()


class GateProbe(Fitting):
    """The teacher is frozen, and runs on its own gates."""

    unit = "tokens"

    def __init__(
        self, teacher: PreTrainedModel, text: Sequences, regimen: Regimen, group: int, tokens: int
    ) -> None:
        residual = residual_of(teacher)
        kinds = isinstance(residual, Gated) and {residual.settings.read, residual.settings.write}
        if not isinstance(residual, Gated) or residual.group > 1 or kinds != {"full"}:
            raise ValueError(
                "The probe needs a model in which each sublayer has its own full gates. "
                "Train it with `residual: identityhc`."
            )
        super().__init__(Predictors(residual, group), regimen)
        self.untrained = Predictors(residual, group).requires_grad_(False)
        self.teacher = (teacher.eval().requires_grad_(False),)  # kept out of the checkpoint
        self.text, self.tokens, self.per_example = text, tokens, text.length

    def loss(self, draw: Draw) -> Tensor:
        states, gates = self._taught(self.text.training(*draw))
        self.model.totals += gates.mean(2)
        return (self.model(states) - gates).square().mean()

    def validate(self, brief: bool) -> dict[str, float]:
        """Mean absolute errors over ordinary tokens, streams and the offsets from 1."""
        errors = torch.cat(list(self.errors(1 if brief else self.tokens)), dim=3)
        later = [x for x in range(errors.shape[2]) if x % self.model.group]
        means = errors[:, :, later].mean((2, 3))
        return {
            f"{side}_{name}": float(means[row, column])
            for row, name in enumerate(("trained", "frozen", "constant"))
            for column, side in enumerate(_SIDES)
            if self.global_step or name != "constant"  # no gate has been seen yet
        }

    def errors(self, tokens: int) -> Iterator[Tensor]:
        """[3, 2, sublayers, N]: of the predictors, of the teacher's maps, and of the mean gate."""
        constant = self.model.totals[:, :, None] / max(1, self.global_step)
        for batch in self.text.held_out(tokens, self.regimen.batch):
            states, gates = self._taught(batch)
            guesses = self.model(states), self.untrained(states), constant
            yield torch.stack([(guess - gates).abs().mean(-1) for guess in guesses])

    @torch.no_grad()
    def _taught(self, batch: Tensor) -> tuple[list[Tensor], Tensor]:
        (teacher,), tokens = self.teacher, batch[:, :-1].to(self.device)
        ordinary = tokens.flatten() != self.text.corpus.end_token
        with tracing(teacher) as visits:
            teacher.base_model(tokens, use_cache=False)
        gates = torch.stack([torch.stack([x.gates.read, x.gates.write / 2]) for x in visits], dim=1)
        return [visit.before[ordinary] for visit in visits], gates[:, :, ordinary]
