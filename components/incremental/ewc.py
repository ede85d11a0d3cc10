"""Elastic weight consolidation (Kirkpatrick et al. 2017): fine-tuning on each group, with

    L = −log p(label | text) + (λ/2) Σ_g F_g (θ − θ_g)²

θ_g are the weights at the end of an earlier group g, and F_g is the diagonal Fisher there: the mean
square of its examples' gradients. θ is an offset in float32 on the matrices that Hope would use.
"""

import random
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from retentia.components.incremental.ewc_settings import EWCSettings
from retentia.components.incremental.intents import Labelled
from retentia.components.incremental.interface import Classifier
from retentia.components.models.context import check_window
from retentia.components.streaming.level_settings import ConversionSettings
from retentia.components.streaming.levels import ffn_levels, offsets_added
from retentia.components.streaming.stream import plain_forward


class EWC(Classifier):
    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        seed: int,
        settings: EWCSettings,
    ) -> None:
        super().__init__(model, tokenizer, seed)
        self.settings, self.draws = settings, random.Random(seed)
        self.levels = ffn_levels(model, ConversionSettings(layers=settings.layers))
        self.offsets = {
            f"offset.{name}": torch.zeros(
                x.projection.weight.shape, device=model.device, requires_grad=True
            )
            for name, x in self.levels.matrices.items()
        }
        self.weights = list(self.offsets.values())
        self.fisher = [torch.zeros_like(x) for x in self.weights]  # Σ F_g
        self.anchors = [torch.zeros_like(x) for x in self.weights]  # Σ F_g θ_g

    def learn(self, examples: Sequence[Labelled]) -> None:
        settings = self.settings
        optimizer = torch.optim.Adam(self.weights, settings.lr, fused=True)
        for _ in range(settings.epochs):
            order = self.draws.sample(examples, len(examples))
            for start in range(0, len(order), settings.batch):
                gradients = self._gradients(order[start : start + settings.batch])
                parts = zip(self.weights, gradients, self.fisher, self.anchors, strict=True)
                for weight, gradient, fisher, anchor in parts:
                    pull = (fisher * weight.detach()).sub_(anchor)
                    weight.grad = pull.mul_(settings.strength).add_(gradient)
                optimizer.step()
        for example in examples if settings.strength else ():
            parts = zip(
                self.weights, self._gradients([example]), self.fisher, self.anchors, strict=True
            )
            for weight, gradient, fisher, anchor in parts:
                fisher.add_(square := gradient.square_(), alpha=1 / len(examples))
                anchor.addcmul_(square, weight.detach(), value=1 / len(examples))

    def classify(self, texts: Sequence[str], labels: Sequence[str]) -> list[str]:
        with offsets_added(self.levels, {name: x.detach() for name, x in self.offsets.items()}):
            return super().classify(texts, labels)

    @torch.enable_grad()
    def _gradients(self, examples: Sequence[Labelled]) -> tuple[Tensor, ...]:
        """Of the mean −log p(label | text). Rows are padded at their ends."""
        pairs, device = [self.encode(example) for example in examples], self.model.device
        tokens = pad_sequence([torch.tensor(x + y[:-1]) for x, y in pairs], True).to(device)
        check_window(self.model, "An example", width := tokens.shape[1])
        targets = pad_sequence(
            [torch.tensor([-100] * (len(x) - 1) + y) for x, y in pairs], True, -100
        ).to(device)
        keep = width + 1 - min(len(text) for text, _ in pairs)
        with offsets_added(self.levels, self.offsets):
            positions = torch.arange(width, device=device)[None]
            logits = plain_forward(self.model)(tokens, positions, None, keep)
        loss = cross_entropy(logits.float().mT, targets[:, -keep:], reduction="sum") / len(pairs)
        if not loss.isfinite():
            raise FloatingPointError("EWC has diverged. Lower `lr`.")
        return torch.autograd.grad(loss, self.weights)
