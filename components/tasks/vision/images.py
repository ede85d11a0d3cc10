"""Labelled images, split once and for all into training, validation and test."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn.functional import interpolate

from retentia.components.data.messages import DataError, listing

_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_HELD_OUT = 0.15  # of each class, for validation, and as much again for the test
_KEPT_BYTES = 2**30  # more pixels than this are decoded batch by batch


@dataclass(frozen=True)
class Images:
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
