"""What a corpus is made from, and how."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from retentia.components.corpus.biographies import default_corpus
from retentia.components.corpus.documents import (
    Document,
    TextDataset,
    dataset_documents,
    list_files,
    read_documents,
)
from retentia.components.data.hub_datasets import check_installed
from retentia.components.data.messages import DataError, Note

_CHECKED_BYTES = 8 * 2**20


class Pretrained(NamedTuple):
    name: str | Path  # on the hub, or a folder
    revision: str | None = None


@dataclass(frozen=True)
class Settings:
    """The stage `data.corpus` describes the fields."""

    text: Sequence[Path] = ()
    dataset: TextDataset | None = None
    column: str = "text"
    tokenizer: Literal["bytes", "bpe"] | Pretrained = "bytes"
    vocabulary: int | None = None
    validation: float = 0.05
    validation_bytes: int | None = 2**24
    validation_text: Sequence[Path] = ()
    shard_tokens: int = 2**25
    seed: int = 0

    def __post_init__(self) -> None:
        if self.text and self.dataset:
            raise ValueError("Give either `text` or a `dataset`, and set the other to null.")
        if self.vocabulary is not None and self.tokenizer != "bpe":
            raise ValueError("`vocabulary` is for `tokenizer: bpe`. Set that, or remove it.")
        if self.dataset:
            check_installed()

    @property
    def bpe_vocabulary(self) -> int:
        return self.vocabulary or 4096

    def documents(self, note: Note) -> Iterator[Document]:
        if self.dataset:
            return dataset_documents(self.dataset, self.column, note)
        if self.text:
            return read_documents(list_files(self.text, note), self.column, note)
        return ([text.encode()] for text in default_corpus(self.seed))

    def validation_documents(self, note: Note) -> Iterator[Document]:
        return read_documents(list_files(self.validation_text, note), self.column, note)

    def check_files(self) -> None:
        """Find the mistakes that are quick to find: those in small files on this machine."""
        train, validation = (
            list_files([path for path in paths if path.exists()], lambda _: None)
            for paths in (self.text, self.validation_text)
        )
        if both := {file.resolve() for file in train} & {file.resolve() for file in validation}:
            problem = "it is in both `text` and `validation_text`. Keep it in one of them."
            raise DataError.at(min(both), None, problem)
        left = _CHECKED_BYTES
        for file in (*validation, *train):
            if file.stat().st_size <= left:
                for document in read_documents([file], self.column, lambda _: None):
                    if (left := left - sum(map(len, document))) < 0:
                        return
