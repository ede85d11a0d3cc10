"""Keep a stage's work item by item, while computing what is missing in one batch."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from pydantic import TypeAdapter

from retentia.orchestration import Context

Value = TypeVar("Value")

_FILE = "part.json"


def memo_each(
    ctx: Context,
    kind: type[Value],
    shared: Sequence[object],
    items: Sequence[object],
    compute: Callable[[list[int]], Sequence[Value]],
) -> list[Value]:
    """A value per item, stored under the `shared` ingredients and the item.

    `compute` gets the positions of the items that are not stored yet, if there are any.
    """
    adapter = TypeAdapter(kind)
    parts = [ctx.memo(*shared, item) for item in items]
    missing = [index for index, part in enumerate(parts) if not part.done]
    for index, value in zip(missing, compute(missing) if missing else [], strict=True):
        if not parts[index].done:  # an item may occur twice
            with parts[index].write() as folder:
                (folder / _FILE).write_bytes(adapter.dump_json(value))
    return [adapter.validate_json((part.folder / _FILE).read_bytes()) for part in parts]
