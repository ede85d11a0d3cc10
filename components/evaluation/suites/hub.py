"""A suite's items from a Hugging Face dataset, through the optional `datasets` package."""

import json
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from retentia.components.data.hub_datasets import Location, load_splits
from retentia.components.data.messages import DataError, Note
from retentia.components.evaluation.suites.files import read_items
from retentia.components.evaluation.suites.interface import Suite
from retentia.components.evaluation.suites.item import SuiteItem


@dataclass(frozen=True)
class Dataset(Location):
    split: str = "test"
    examples: str | None = None  # the split of solved examples; by default dev, or else train


def read_dataset(
    suite: Suite, source: Dataset, columns: Mapping[str, str] | None, examples: bool, note: Note
) -> tuple[list[SuiteItem], list[SuiteItem]]:
    """The items, and the solved examples if they are wanted and exist."""
    splits, label = load_splits(source), source.name or str(source.folder)
    if source.name and not source.revision:
        note(f"{label} is kept as it is today. Give a `revision` to get the same items elsewhere.")

    def read(split: str) -> list[SuiteItem]:
        if split not in splits:
            raise ValueError(f"{label} has no split {split!r}, but {', '.join(splits)}.")
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "test.jsonl"  # a row to a line, and a name that gives no topic
            with file.open("w", encoding="utf-8") as lines:
                lines.writelines(json.dumps(row, default=str) + "\n" for row in splits[split])

            def placed(text: str) -> str:
                text = text.replace(str(file), file.name)
                return text.replace(", line", ", row", 1).replace(file.name, f"{label} ({split})")

            try:
                items = read_items(suite, [file], columns, lambda text: note(placed(text)))
            except DataError as error:
                raise DataError(placed(str(error))) from None
        topic = source.subset if suite.has_topics and source.subset else ""
        return [replace(x, topic=x.topic or topic, place=placed(x.place)) for x in items]

    solved = source.examples or next((x for x in ("dev", "train") if x in splits), None)
    return read(source.split), read(solved) if examples and solved else []
