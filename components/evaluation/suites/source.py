"""Where a suite comes from, and which of its items are taken."""

from dataclasses import dataclass
from pathlib import Path

from retentia.components.data.hub_datasets import check_installed
from retentia.components.data.messages import Note
from retentia.components.evaluation.suites.files import example_files, item_files, read_items
from retentia.components.evaluation.suites.hub import Dataset, read_dataset
from retentia.components.evaluation.suites.item import SuiteItem
from retentia.components.evaluation.suites.selection import Selection, choose_examples, choose_items
from retentia.components.evaluation.suites.table import find_suite


@dataclass(frozen=True)
class Source:
    """The stage `data.suite` describes the fields."""

    suite: str
    path: Path | None = None
    dataset: Dataset | None = None
    count: int | None = None
    seed: int | None = 0
    shots: int = 0
    examples: Path | None = None
    columns: dict[str, str] | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if not find_suite(self.suite).takes_examples and (self.shots or self.examples):
            raise ValueError(f"{self.suite} takes no solved examples. Remove `shots`, `examples`.")
        if self.examples and not self.shots:
            raise ValueError("`examples` is given, and `shots` is 0. Say how many to show.")
        if (self.path is None) == (self.dataset is None):
            raise ValueError("Give either a `path` or a `dataset`, and set the other to null.")
        if self.dataset:
            check_installed()


def select(source: Source, note: Note) -> Selection:
    suite, columns = find_suite(source.suite), source.columns
    items: list[SuiteItem] = []
    examples: list[SuiteItem] = []
    if source.dataset:
        wanted = source.shots > 0 and source.examples is None
        items, examples = read_dataset(suite, source.dataset, columns, wanted, note)
    elif source.path:
        items = read_items(suite, item_files(suite, source.path, note), columns, note)
    if folder := source.examples or (source.path if source.shots else None):
        files = example_files(suite, folder)
        if source.examples and not files:
            files = item_files(suite, folder, note)
        examples = read_items(suite, files, columns, note)
    chosen = choose_items(items, source.count, source.seed, note)
    solved = choose_examples(chosen, examples, source.shots)
    return Selection(source.suite, source.name or source.suite, chosen, solved)
