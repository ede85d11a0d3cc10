"""The documents of a Hugging Face dataset, streamed."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from retentia.components.corpus.documents import Document, Row, row_documents
from retentia.components.data.hub_datasets import Location, load_splits
from retentia.components.data.messages import DataError, Note


@dataclass(frozen=True)
class TextDataset(Location):
    rows: int | None = None  # take only the first so many

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rows is not None and self.rows < 1:
            raise ValueError("`rows` must be 1 or more, or null for all.")


def dataset_documents(source: TextDataset, column: str, note: Note) -> Iterator[Document]:
    splits, label = load_splits(source, streaming=True), source.name or str(source.folder)
    if source.split not in splits:
        raise ValueError(f"{label} has no split {source.split!r}, but {', '.join(splits)}.")
    if source.name and not source.revision:
        note(f"{label} is kept as it is today. Give a `revision` to get the same text elsewhere.")
    place = f"{label} ({source.split})"

    def rows() -> Iterator[Row]:
        number = 0
        try:
            for number, row in enumerate(islice(splits[source.split], source.rows), 1):
                yield f"{place}, row {number}", row
        except Exception as error:  # each format and transport fails in its own way
            raise DataError(f"{place} cannot be read beyond row {number}: {error}") from error

    return row_documents(rows(), column, place, note)
