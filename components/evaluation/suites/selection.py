"""The items that a run takes from a suite: choosing them, and the file that holds them."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from retentia.components.data.messages import Note, listing
from retentia.components.evaluation.suites.item import SuiteItem

SUITE_FILE = "suite.json"
FORMAT = 1


@dataclass(frozen=True)
class Selection:
    suite: str  # in the table of suites
    name: str  # of its metrics
    items: tuple[SuiteItem, ...]
    solved: dict[str, tuple[SuiteItem, ...]]  # by topic


def choose_items(
    items: Sequence[SuiteItem], count: int | None, seed: int | None, note: Note
) -> tuple[SuiteItem, ...]:
    """A sample in the files' order, which a larger `count` extends. Without a seed, the first."""
    if count is not None and count > len(items):
        note(f"count is {count}, and there are {len(items)} items. All were taken.")
    order = list(range(len(items)))
    if seed is not None:
        order.sort(key=lambda index: hashlib.sha256(f"{seed}:{index}".encode()).digest())
    return tuple(items[index] for index in sorted(order[:count]))


def choose_examples(
    items: Sequence[SuiteItem], examples: Sequence[SuiteItem], shots: int
) -> dict[str, tuple[SuiteItem, ...]]:
    """The first `shots` examples of each item's topic.

    Examples of no topic serve any, and one topic's serve another if there is no more of either.
    """
    offered = defaultdict(list)
    for example in examples:
        offered[example.topic].append(example)
    topics = dict.fromkeys(item.topic for item in items)
    general = examples if len(topics) == len(offered) == 1 else offered[""]
    solved = {topic: tuple((offered[topic] or general)[:shots]) for topic in topics}
    if short := [
        f"{x or 'the suite'} has {len(solved[x])}" for x in topics if len(solved[x]) < shots
    ]:
        raise ValueError(
            f"shots is {shots}, but there are fewer solved examples: {listing(short, 3)}. Lower "
            "it, or name a file or folder of them with `examples`."
        )
    for item in items:
        for example in solved[item.topic]:
            if (example.question, example.choices) == (item.question, item.choices):
                raise ValueError(
                    f"The question at {item.place} is also a solved example ({example.place}), so "
                    "its prompt would hold the answer. Take the examples from another split."
                )
    return solved


def save_selection(selection: Selection, folder: Path) -> None:
    text = json.dumps({"format": FORMAT, **asdict(selection)}, ensure_ascii=False, indent=1)
    (folder / SUITE_FILE).write_text(text, encoding="utf-8")


def load_selection(folder: Path) -> Selection:
    if not (folder / SUITE_FILE).is_file():
        raise ValueError("`suites` takes the outputs of data.suite. Check the stage's `needs`.")
    stored = json.loads((folder / SUITE_FILE).read_text(encoding="utf-8"))
    if stored["format"] != FORMAT:
        raise ValueError("Another version of Retentia wrote this suite. Run data.suite again.")
    solved = {topic: _items(own) for topic, own in stored["solved"].items()}
    return Selection(stored["suite"], stored["name"], _items(stored["items"]), solved)


def _items(stored: list[dict[str, Any]]) -> tuple[SuiteItem, ...]:
    return tuple(replace(SuiteItem(**x), choices=tuple(x["choices"])) for x in stored)
