"""A corpus folder: its manifest, and any stretch of a split's tokens from memory-mapped shards.

The manifest is written last, so a folder that has it is whole.
"""

import shutil
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from retentia.components.versioned import read_versioned, write_versioned

MANIFEST = "corpus.json"
TOKENIZER = "tokenizer"  # the folder
FORMAT = 1


@dataclass(frozen=True)
class Split:
    shards: dict[str, int]  # file -> tokens, in order
    bytes: int  # of the text in UTF-8; end tokens count for nothing


@dataclass(frozen=True)
class Manifest:
    vocabulary: int
    end_token: int
    dtype: str  # NumPy's name for a token in a shard
    digest: str  # of the tokenizer
    tokenizer_files: list[str]
    splits: dict[str, Split]


def write_manifest(manifest: Manifest, folder: Path) -> None:
    write_versioned(folder / MANIFEST, asdict(manifest), FORMAT)


def read_manifest(folder: Path) -> Manifest:
    missing = f"{folder} is no corpus: it has no {MANIFEST}. Give the output of data.corpus."
    fields = read_versioned(folder / MANIFEST, FORMAT, missing)
    try:
        splits = {name: Split(**split) for name, split in fields.pop("splits").items()}
        return Manifest(**fields, splits=splits)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{folder / MANIFEST} is damaged: {error!r}.") from error


_MOST_OPEN = 128  # each mapped shard holds a file descriptor


class Corpus:
    """The output of `data.corpus`. Its splits are "train" and "validation".

    `fetch` is called with each file's path before the file is first opened.
    """

    def __init__(self, folder: Path, fetch: Callable[[Path], object] | None = None) -> None:
        self._folder = folder
        self._fetch = fetch
        self._fetched: set[str] = set()
        self._open: dict[str, NDArray[np.unsignedinteger]] = {}
        with suppress(FileNotFoundError):  # `read_manifest` says what that means
            self._file(MANIFEST)
        self._manifest = read_manifest(folder)
        self.vocabulary = self._manifest.vocabulary
        self.end_token = self._manifest.end_token
        self.digest = self._manifest.digest
        splits = self._manifest.splits.items()
        self._names = {name: list(split.shards) for name, split in splits}
        self._borders = {name: [0, *accumulate(split.shards.values())] for name, split in splits}

    def count(self, split: str) -> int:
        self._split(split)
        return self._borders[split][-1]

    def byte_count(self, split: str) -> int:
        """The size of the split's text in UTF-8, for bits per byte."""
        return self._split(split).bytes

    def read(self, split: str, start: int, length: int) -> NDArray[np.int64]:
        count = self.count(split)
        if not 0 <= start <= start + length <= count:
            raise ValueError(
                f"{length:,} tokens from position {start:,} do not lie within the {count:,} "
                f"tokens of the {split} split."
            )
        borders = self._borders[split]
        tokens, done = np.empty(length, np.int64), 0
        while done < length:
            index = bisect_right(borders, start + done) - 1
            shard = self._shard(self._names[split][index], borders[index + 1] - borders[index])
            part = shard[start + done - borders[index] :][: length - done]
            tokens[done : done + len(part)] = part
            done += len(part)
        return tokens

    def copy_tokenizer(self, output: Path) -> None:
        """Put the files that `AutoTokenizer` loads into a model's folder."""
        for name in self._manifest.tokenizer_files:
            (output / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self._file(f"{TOKENIZER}/{name}"), output / name)

    def _split(self, name: str) -> Split:
        if name not in self._manifest.splits:
            raise ValueError(f"A corpus has no split {name!r}, but {' and '.join(self._names)}.")
        return self._manifest.splits[name]

    def _shard(self, name: str, tokens: int) -> NDArray[np.unsignedinteger]:
        if name not in self._open:
            path, dtype = self._file(name), np.dtype(self._manifest.dtype)
            if not path.is_file() or path.stat().st_size != tokens * dtype.itemsize:
                raise ValueError(f"{path} is missing or damaged. Make the corpus again.")
            if len(self._open) == _MOST_OPEN:
                del self._open[next(iter(self._open))]
            self._open[name] = np.asarray(np.memmap(path, dtype, "r"))
        return self._open[name]

    def _file(self, name: str) -> Path:
        if self._fetch and name not in self._fetched:
            self._fetch(self._folder / name)
            self._fetched.add(name)
        return self._folder / name
