"""What a search has drawn and decided, kept in the store so that it goes on where it stopped.

searches/<search>/<number>.json
"""

from typing import Literal

from retentia.orchestration.store.damage import read_record
from retentia.orchestration.store.manifest import Stored
from retentia.orchestration.store.storage import Storage


class Draw(Stored):
    params: dict[str, int | float]  # for a choice, its position
    verdict: Literal["open", "kept", "pruned"] = "open"
    curve: list[tuple[int, float]] = []  # of a pruned one: what the pruner was told


class Ledger:
    def __init__(self, storage: Storage, search: str) -> None:
        self._storage = storage
        self._search = search

    def read(self, number: int) -> Draw | None:
        return read_record(self._storage, self._name(number), Draw.model_validate_json)

    def write(self, number: int, draw: Draw) -> None:
        self._storage.write(self._name(number), draw.encode())

    def _name(self, number: int) -> str:
        return f"searches/{self._search}/{number:06}.json"
