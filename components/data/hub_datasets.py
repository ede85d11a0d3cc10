"""Loads a Hugging Face dataset, through the optional `datasets` package."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Location:
    """On the hub (`name`) or in a `folder`. Only its data is read, never code."""

    name: str | None = None  # owner/name
    revision: str | None = None
    folder: Path | None = None  # a dataset's repository, or what `save_to_disk` wrote
    subset: str | None = None
    split: str = "train"

    def __post_init__(self) -> None:
        if (self.name is None) == (self.folder is None):
            raise ValueError("A dataset needs either a `name` on the hub or a `folder`.")
        if self.name is not None and not re.fullmatch(r"\w[\w.-]*/[\w.-]+", self.name):
            raise ValueError(f"{self.name!r} is no owner/name. Give a path as the `folder`.")


def check_installed() -> None:
    if find_spec("datasets") is None:
        raise ValueError("`dataset` needs an extra package: pip install 'retentia[datasets]'.")


@contextmanager
def uncounted_loads() -> Iterator[None]:
    """`datasets` reports each load to its makers, even of a local file. Within this it does not."""
    from datasets import config

    earlier, config.HF_UPDATE_DOWNLOAD_COUNTS = config.HF_UPDATE_DOWNLOAD_COUNTS, False
    try:
        yield
    finally:
        config.HF_UPDATE_DOWNLOAD_COUNTS = earlier


def load_splits(source: Location, *, streaming: bool = False) -> Mapping[str, Any]:
    check_installed()
    import datasets

    folder, name = source.folder, source.name
    if name and Path(name).exists():  # `datasets` would prefer it, and its content is in no key
        raise ValueError(f"{name} is a path here. Give it as the dataset's `folder`.")
    try:
        if folder and (folder / "dataset_dict.json").is_file():
            return datasets.load_from_disk(folder)
        if folder and (folder / "state.json").is_file():  # a single split
            return {source.split: datasets.load_from_disk(folder)}
        with uncounted_loads():
            return datasets.load_dataset(
                name or str(folder), source.subset, revision=source.revision, streaming=streaming
            )
    except Exception as error:  # each format and transport fails in its own way
        raise ValueError(f"The dataset {name or folder} cannot be loaded: {error}") from error
