"""A model on a synthetic task: how it is run, stored, scored and trained."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from retentia.components.corpus.vocabularies import END
from retentia.components.models.folder import (
    bases,
    load_model,
    load_tokenizer,
    save_tensors,
    save_trained,
)
from retentia.components.models.precision import Dtype
from retentia.components.tasks.interface import TRAIN, VALIDATION
from retentia.components.tasks.sets import IGNORED, Rows, TaskSets
from retentia.components.training.module import BatchRows, TrainingModule
from retentia.components.training.settings import TrainingSettings

_DECODER = "task_decoder"  # a submodule while the model is in use, so that optimizers find it
_DECODER_FILE = "task-decoder.safetensors"


class Decoder(nn.Module):
    """Compression's decoder, which stands between a model's last vector and its head.

    It is MAD's two-layer MLP over that vector plus a fixed sinusoidal position code.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.RMSNorm(width), nn.Linear(width, width), nn.GELU()),
            *(nn.RMSNorm(width), nn.Linear(width, width), nn.GELU()),
            nn.RMSNorm(width),
        )

    def forward(self, vectors: Tensor, lengths: Tensor) -> Tensor:
        """[B, T, C] to [B, T, C]. Only each row's last vector is read."""
        (rows, length, width), device = vectors.shape, vectors.device
        last = vectors[torch.arange(rows, device=device), lengths - 1].float()  # [B, C]
        rates = 10_000 ** -torch.linspace(0, 1, -(-width // 2), device=device)
        angles = torch.arange(length, device=device)[:, None] * rates
        code = torch.cat([angles.sin(), angles.cos()], dim=1)[:, :width]  # [T, C]
        decoded: Tensor = self.layers(last[:, None] + code)
        return decoded.to(vectors.dtype)


def add_decoder(model: PreTrainedModel, seed: int = 0) -> Decoder:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        decoder = Decoder(model.config.hidden_size)
    model.add_module(_DECODER, decoder.to(model.device))
    return decoder


def task_logits(model: Any, rows: Rows) -> Tensor:
    """[B, T, V], in float32. Padding follows every label, so it needs no mask."""
    if (decoder := getattr(model, _DECODER, None)) is None:
        return model(input_ids=rows.inputs, use_cache=False).logits.float()
    head, vectors = model.get_output_embeddings(), []  # a CMS calls the head for each segment
    with head.register_forward_pre_hook(lambda _, inputs: vectors.append(inputs[0])):
        model(input_ids=rows.inputs, use_cache=False)
    return head(decoder(torch.cat(vectors, dim=1), rows.lengths)).float()


def save_task_model(model: PreTrainedModel, sets: TaskSets, folder: Path) -> None:
    """An ordinary model folder, whose tokenizer reads words parted by spaces."""
    tokenizer = Tokenizer(models.WordLevel(_vocabulary(sets), unk_token=END))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    special = {"eos_token": END, "pad_token": END}
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special).save_pretrained(folder)
    if (decoder := getattr(model, _DECODER, None)) is not None:
        save_tensors(decoder.state_dict(), folder / _DECODER_FILE)
        delattr(model, _DECODER)
    save_trained(model, folder)


def load_task_model(folder: Path, sets: TaskSets, device: str, dtype: Dtype) -> PreTrainedModel:
    """Raises ValueError for a model that was not made for these words."""
    if (own := load_tokenizer(folder).get_vocab()) != _vocabulary(sets):
        raise ValueError(
            f"The model's vocabulary ({len(own):,} tokens) is not the task's ({len(sets.words):,}: "
            f"{' '.join(sets.words[:4])} ...). Name a model that train.task trained on this task."
        )
    model = load_model(folder, device=device, dtype=dtype)
    if sets.decoded:
        files = [each / _DECODER_FILE for each in (folder, *bases(folder))]
        if (file := next(filter(Path.is_file, files), None)) is None:
            raise ValueError(f"The model has no {_DECODER_FILE}. Train it with train.task.")
        add_decoder(model).load_state_dict(load_file(file))
    return model


def _vocabulary(sets: TaskSets) -> dict[str, int]:
    return {word: token for token, word in enumerate(sets.words)}


class Score(NamedTuple):
    loss: float  # in nats for each label
    accuracy: float
    predicted: Tensor  # [N, T]; `IGNORED` where there is no label


def score(model: Any, rows: Rows, *, whole: bool, batch: int) -> Score:
    """The share of labels that are right or, if `whole`, of rows whose labels all are."""
    predicted, loss = torch.full_like(rows.labels, IGNORED), 0.0
    for chosen in rows.lengths.argsort(stable=True).split(batch):
        part = rows.take(chosen, model.device)
        with torch.no_grad():
            logits = task_logits(model, part)
        loss += float(cross_entropy(logits.flatten(0, 1), part.labels.flatten(), reduction="sum"))
        best = logits.argmax(-1).masked_fill(part.labels == IGNORED, IGNORED)
        predicted[chosen, : best.shape[1]] = best.to(predicted)
    asked, right = rows.labels != IGNORED, predicted == rows.labels
    counted = right.all(1) if whole else right[asked]
    return Score(loss / int(asked.sum()), int(counted.sum()) / len(counted), predicted)


def describe(
    sets: TaskSets, split: str, rows: Rows, predicted: Tensor, count: int
) -> Iterator[dict[str, object]]:
    """The first rows in words, with a dot where nothing is asked."""
    for row, length in enumerate(rows.lengths[:count].tolist()):
        parts = {"input": rows.inputs, "expected": rows.labels, "predicted": predicted}
        texts = {
            name: " ".join(
                "." if x == IGNORED else sets.words[x] for x in part[row, :length].tolist()
            )
            for name, part in parts.items()
        }
        yield {"set": split, **texts, "right": texts["expected"] == texts["predicted"]}


class TaskTraining(TrainingModule):
    def __init__(self, model: PreTrainedModel, sets: TaskSets, settings: TrainingSettings) -> None:
        if sets.decoded:
            add_decoder(model, settings.seed)
        super().__init__(model, settings)
        self.sets, self.examples, self.held_out = sets, sets.rows(TRAIN), sets.rows(VALIDATION)

    def loss(self, batch: BatchRows) -> Tensor:
        rows = self.examples.take(self.examples_of(batch, len(self.examples.lengths)), self.device)
        return cross_entropy(task_logits(self.model, rows).flatten(0, 1), rows.labels.flatten())

    def validate(self, brief: bool) -> dict[str, float]:
        batch = self.settings.batch
        rows = Rows(*(part[:batch] for part in self.held_out)) if brief else self.held_out
        found = score(self.model, rows, whole=self.sets.whole, batch=batch)
        return {"val_loss": found.loss, "val_accuracy": found.accuracy}

    def identity(self) -> dict[str, Any]:
        return super().identity() | {
            "task": [self.sets.words, self.examples.inputs.shape],
            **{x: getattr(self.model.config, x, None) for x in ("mixer", "channel", "residual")},
            "parameters": self.model.num_parameters(),
        }
