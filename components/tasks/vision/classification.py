"""A vision transformer that learns to classify images, with its steps timed."""

import time
import zlib
from collections import defaultdict
from dataclasses import asdict
from statistics import median
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import ViTConfig, ViTForImageClassification

from retentia.components.tasks.vision.images import Images
from retentia.components.tasks.vision.settings import ViTSettings
from retentia.components.training.fitting import Draw, Fitting
from retentia.components.training.regimen import Regimen


class Classification(Fitting):
    """A step's time covers reading its images, both passes, clipping and the optimizer."""

    def __init__(self, vit: ViTSettings, images: Images, regimen: Regimen) -> None:
        super().__init__(_build_vit(vit, images, regimen.seed), regimen)
        self.vit, self.images = vit, images
        self._orders: dict[int, numpy.ndarray] = {}  # of the epochs in use
        self._began: dict[str, tuple[float, float]] = {}
        self._times: dict[str, list[float]] = defaultdict(list)

    def loss(self, draw: Draw) -> Tensor:
        """Each epoch shows every training image once, in an order of its own."""
        train, seed = self.images.splits["train"], self.regimen.seed
        places = [divmod(draw.step * self.regimen.batch + row, len(train)) for row in draw.rows]
        self._orders = {
            epoch: self._orders[epoch]
            if epoch in self._orders
            else numpy.random.default_rng([seed, epoch]).permutation(len(train))
            for epoch in {epoch for epoch, _ in places}
        }
        indices = train[[int(self._orders[epoch][place]) for epoch, place in places]]
        return cross_entropy(*self._classify(indices))

    def validate(self, brief: bool) -> dict[str, float]:
        return self._score("val", 1 if brief else None)

    def summary(self) -> dict[str, float]:
        """After the fit: scores on the test split and as many training images, and median times."""
        self.model.eval()
        with torch.no_grad():
            scores = self._score("train", len(self.images.splits["test"])) | self._score("test")
        return scores | {f"median_{name}": median(times) for name, times in self._times.items()}

    def identity(self) -> dict[str, Any]:
        labels = zlib.crc32(self.images.labels.numpy().tobytes())
        return super().identity() | {"vit": asdict(self.vit), "labels": labels}

    def on_train_batch_start(self, draw: Draw, index: int) -> None:
        super().on_train_batch_start(draw, index)
        if index % self.regimen.accumulate == 0:
            self._began["step"] = self._clocks()

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        super().on_before_optimizer_step(optimizer)
        self._began["optimizer"] = self._clocks()

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)  # the last pass runs within it
        wall, cpu = self._clocks()
        for name, (wall_before, cpu_before) in self._began.items():
            self._metrics[f"{name}_ms"] = 1e3 * (wall - wall_before)
            self._times[f"{name}_ms"].append(1e3 * (wall - wall_before))
            self._times[f"{name}_cpu_ms"].append(1e3 * (cpu - cpu_before))

    def _clocks(self) -> tuple[float, float]:
        if self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)
        return time.perf_counter(), time.process_time()

    def _classify(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.model(pixel_values=self.images.pixels(indices).to(self.model.device)).logits
        return logits.float(), self.images.labels[indices].to(logits.device)

    def _score(self, split: str, most: int | None = None) -> dict[str, float]:
        indices, loss, right = self.images.splits[split][:most], 0.0, 0
        rows = self.regimen.batch // self.regimen.accumulate
        for batch in indices.split(-(-rows // self.trainer.world_size)):
            logits, labels = self._classify(batch)
            loss += float(cross_entropy(logits, labels, reduction="sum"))
            right += int((logits.argmax(1) == labels).sum())
        return {f"{split}_loss": loss / len(indices), f"{split}_accuracy": right / len(indices)}


def _build_vit(vit: ViTSettings, images: Images, seed: int) -> ViTForImageClassification:
    config = ViTConfig(
        image_size=vit.image_size,
        patch_size=vit.patch_size,
        num_channels=images.pixels(torch.tensor([0])).shape[1],
        hidden_size=vit.width,
        num_hidden_layers=vit.layers,
        num_attention_heads=vit.heads,
        intermediate_size=vit.ffn_width or 4 * vit.width,
        id2label=dict(enumerate(images.classes)),
        label2id={name: label for label, name in enumerate(images.classes)},
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return ViTForImageClassification(config)
