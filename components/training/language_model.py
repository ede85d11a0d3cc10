"""Next-token prediction on a corpus."""

import math
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from retentia.components.corpus.tokens import Corpus
from retentia.components.models.layout import find_sublayers
from retentia.components.training.fitting import Draw, Fitting
from retentia.components.training.regimen import Regimen
from retentia.components.training.sequences import Sequences


class LanguageModelling(Fitting):
    """With `separate_documents`, nothing is seen across an end token."""

    unit = "tokens"

    def __init__(
        self,
        model: PreTrainedModel,
        corpus: Corpus,
        regimen: Regimen,
        *,
        length: int,
        validation_tokens: int = 65_536,
        separate_documents: bool = False,
    ) -> None:
        super().__init__(model.requires_grad_(True), regimen)
        self.sequences = Sequences(corpus, length, regimen.batch, regimen.seed)
        self.per_example, self.validation_tokens = length, validation_tokens
        self.separate_documents = separate_documents

    def loss(self, draw: Draw) -> Tensor:
        return self._loss_on(self.sequences.training(*draw))

    def validate(self, brief: bool) -> dict[str, float]:
        rows, corpus = self.regimen.batch // self.regimen.accumulate, self.sequences.corpus
        rows = -(-rows // self.trainer.world_size)
        batches = islice(
            self.sequences.held_out(self.validation_tokens, rows), 1 if brief else None
        )
        sums = [(float(self._loss_on(tokens)) * len(tokens), len(tokens)) for tokens in batches]
        loss = sum(total for total, _ in sums) / sum(count for _, count in sums)
        tokens_per_byte = corpus.count("validation") / corpus.byte_count("validation")
        return {"val_loss": loss, "val_bits_per_byte": loss * tokens_per_byte / math.log(2)}

    def identity(self) -> dict[str, Any]:
        corpus = self.sequences.corpus
        return super().identity() | {
            "length": self.per_example,
            "separate_documents": self.separate_documents,
            "corpus": [corpus.digest, corpus.count("train")],
            **{x: getattr(self.model.config, x, None) for x in ("mixer", "channel", "residual")},
            "parameters": sum(weight.numel() for weight in self.model.parameters()),
        }

    def shards(self) -> list[nn.Module]:
        _refuse_levels(self.model, "`sharded`")
        return [*find_sublayers(self.model), self.model]

    def _loss_on(self, tokens: Tensor) -> Tensor:
        tokens = tokens.to(self.device)
        inputs, positions = tokens[:, :-1], None
        if self.separate_documents:
            positions = document_positions(inputs, self.sequences.corpus.end_token)
        logits = self.model(input_ids=inputs, position_ids=positions, use_cache=False).logits
        return cross_entropy(logits.flatten(0, 1).float(), tokens[:, 1:].flatten())


def prepare_sublayers(model: PreTrainedModel, *, checkpointing: bool, compiled: bool) -> None:
    """Each is compiled alone, so that layers share the code and the residual keeps its kernels."""
    if checkpointing or compiled:
        _refuse_levels(model, "`checkpointing` and `compile`")
    for sublayer in find_sublayers(model):
        if compiled:
            vars(sublayer)["forward"] = torch.compile(sublayer.forward)
        if checkpointing:
            vars(sublayer)["forward"] = partial(checkpoint, sublayer.forward, use_reentrant=False)


def _refuse_levels(model: PreTrainedModel, options: str) -> None:
    if getattr(model, "levels", None) is not None:
        raise ValueError(
            f"A CMS takes gradients within the forward pass, so it must go without {options}. "
            "To save memory, raise `accumulate`."
        )


def document_positions(tokens: Tensor, end_token: int) -> Tensor:
    """[B, T]: each token's place in its document, which ends with the end token."""
    slots = torch.arange(tokens.shape[1], device=tokens.device)
    begins = (tokens == end_token).roll(1, dims=1)
    return slots - (slots * begins).cummax(dim=1).values
