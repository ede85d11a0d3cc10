"""Image classification: labelled images, and a vision transformer whose steps are timed."""

import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any

import numpy
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn.functional import cross_entropy, interpolate
from transformers import ViTConfig, ViTForImageClassification

from retentia.components.data.messages import DataError, listing
from retentia.components.tasks.vision_settings import ViTSettings
from retentia.components.training.module import BatchRows, TrainingModule
from retentia.components.training.settings import TrainingSettings

_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_HELD_OUT = 0.15  # of each class, for validation, and as much again for the test
_KEPT_BYTES = 2**30  # more pixels than this are decoded batch by batch


@dataclass(frozen=True)
class Images:
    """They are split once and for all into training, validation and test."""

    classes: list[str]
    labels: Tensor  # [N]
    pixels: Callable[[Tensor], Tensor]  # from indices to [B, channels, size, size], in −1 to 1

    @cached_property
    def splits(self) -> dict[str, Tensor]:
        """Shuffled indices. Every class is in each split, and no stage's seed changes them."""
        generator, parts = torch.Generator().manual_seed(0), defaultdict(list)
        for own in self.labels.argsort(stable=True).split(self.labels.bincount().tolist()):
            held = max(1, round(_HELD_OUT * len(own)))
            own = own[torch.randperm(len(own), generator=generator)]
            parts["val"].append(own[:held])
            parts["test"].append(own[held : 2 * held])
            parts["train"].append(own[2 * held :])
        joined = {name: torch.cat(each) for name, each in parts.items()}
        return {name: x[torch.randperm(len(x), generator=generator)] for name, x in joined.items()}


def read_digits(size: int) -> Images:
    """scikit-learn's 1,797 handwritten digits of 8 × 8 grey pixels."""
    from sklearn.datasets import load_digits  # slow to import

    digits = load_digits()
    grey = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 8 - 1
    return Images(
        [str(name) for name in digits.target_names],
        torch.tensor(digits.target, dtype=torch.long),
        lambda indices: interpolate(grey[indices], size),
    )


def read_folder(folder: Path, size: int) -> Images:
    """A subfolder for each class. Images are scaled, cropped to the middle square and made RGB."""
    layout = "Give a folder with a subfolder of images for each class."
    if not folder.is_dir():
        raise DataError.at(folder, None, f"this is no folder. {layout}")
    classes = sorted(x.name for x in folder.iterdir() if x.is_dir() and not _is_hidden(x.name))
    if len(classes) < 2:
        found = f"only the class '{classes[0]}'" if classes else "no subfolder"
        raise DataError.at(folder, None, f"it has {found}, and two classes are needed. {layout}")
    by_class = [_files(folder / name) for name in classes]
    files = [file for own in by_class for file in own]
    labels = torch.tensor([label for label, own in enumerate(by_class) for _ in own])
    if len(files) * 3 * size**2 <= _KEPT_BYTES:
        kept = _decode_all(files, size)
        return Images(classes, labels, lambda indices: kept[indices] / 127.5 - 1)
    return Images(
        classes, labels, lambda indices: _decode_all([files[x] for x in indices], size) / 127.5 - 1
    )


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _files(folder: Path) -> list[Path]:
    files = sorted(
        file
        for file in folder.rglob("*")
        if file.suffix.lower() in _SUFFIXES
        and not file.is_dir()
        and not any(map(_is_hidden, file.relative_to(folder).parts))
    )
    if len(files) < 3:
        raise DataError.at(
            folder,
            None,
            f"a class needs 3 images, to train, validate and test on, and this has {len(files)}. "
            f"Add some ({listing(_SUFFIXES, len(_SUFFIXES))}) or remove the folder.",
        )
    return files


def _decode_all(files: Sequence[Path], size: int) -> Tensor:
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return torch.stack(list(pool.map(lambda file: _decode(file, size), files)))


def _decode(file: Path, size: int) -> Tensor:
    try:
        with Image.open(file) as opened:
            image = ImageOps.exif_transpose(opened)
            if image.mode.startswith("I"):  # 16 bits, which `convert` would clip
                image = Image.fromarray((numpy.asarray(image) >> 8).astype(numpy.uint8))
            square = ImageOps.fit(image.convert("RGB"), (size, size))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        problem = f"this image cannot be read ({error}). Replace or remove it."
        raise DataError.at(file, None, problem) from error
    return torch.from_numpy(numpy.array(square)).permute(2, 0, 1)


class Classification(TrainingModule):
    """A step's time covers reading its images, both passes, clipping and the optimizer."""

    def __init__(self, vit: ViTSettings, images: Images, settings: TrainingSettings) -> None:
        super().__init__(_build_vit(vit, images, settings.seed), settings)
        self.vit, self.images = vit, images
        self._began: dict[str, tuple[float, float]] = {}
        self._times: dict[str, list[float]] = defaultdict(list)

    def loss(self, batch: BatchRows) -> Tensor:
        train = self.images.splits["train"]
        return cross_entropy(*self._classify(train[self.examples_of(batch, len(train))]))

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

    def on_train_batch_start(self, batch: BatchRows, index: int) -> None:
        super().on_train_batch_start(batch, index)
        if index % self.settings.accumulate == 0:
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
        rows = self.settings.batch // self.settings.accumulate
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
