"""The settings that Cortex's editors share. Importing this does not import torch."""

from dataclasses import asdict, dataclass, fields
from typing import Any, Literal

from retentia.components.cortex.settings import ConsolidationSettings

_AT_LEAST_ONE = ("width", "steps", "fact_batch", "top_k", "kept_tokens", "pack_tokens")
_POSITIVE = ("lr", "temperature")
_SHARES = ("warmup", "opening_share")


@dataclass(frozen=True)
class Recipe:
    """`retentia stages cortex.consolidate` explains the fields that are not listed here.

    Args:
        steps: Optimizer steps for one record. A batch takes more, up to one such run for every
            `fact_batch` records.
        replay: `queries` answers stored queries anew with the previous model, `pairs` keeps their
            rehearsed answers, and `none` stores nothing.
        replay_store: The most queries that are stored. Beyond it, a random sample stays.
        replay_per_edit: The queries that a record adds to the store.
        replayed: The most stored queries that one edit replays.
        replay_batch: Replayed queries per step.
        kept_tokens: How many tokens of a nearby or generic reply a step trains on.
    """

    width: int = 4
    layers: str = "75%:"
    attention: bool = False
    lr: float = 1e-2
    warmup: float = 0.1
    weight_decay: float = 0.0
    clip: float = 1.0
    steps: int = 20
    fact_batch: int = 4
    nearby_batch: int = 2
    generic_batch: int = 2
    kept_tokens: int = 8

    replay: Literal["queries", "pairs", "none"] = "queries"
    replay_store: int = 100
    replay_per_edit: int = 2
    replayed: int = 50
    replay_batch: int = 3

    temperature: float = 1.0
    top_k: int = 32
    tail: bool = True
    alpha: float = 0.0
    beta: float = 1.0
    retention_weight: float = 1.5
    opening_share: float = 0.4
    loss_on: Literal["answer", "question_and_answer"] = "answer"
    average: Literal["example", "token"] = "example"
    activation_checkpointing: bool = False
    pack_tokens: int | None = None

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if isinstance(value, int | float) and not _allowed(name, value):
                raise ValueError(f"{name} cannot be {value}. Give {_range(name)}.")
        self.consolidation("structural", seed=0)

    def consolidation(self, write: str, seed: int, **changes: Any) -> ConsolidationSettings:
        known = {field.name for field in fields(ConsolidationSettings)}
        shared = {name: value for name, value in asdict(self).items() if name in known}
        return ConsolidationSettings(**shared | changes, write=write, seed=seed)


def _allowed(name: str, value: float) -> bool:
    low = value > 0 if name in _AT_LEAST_ONE + _POSITIVE else value >= 0
    return low and (value <= 1 if name in _SHARES else value < float("inf"))


def _range(name: str) -> str:
    if name in _SHARES:
        return "a share from 0 to 1"
    return "a number above 0" if name in _AT_LEAST_ONE + _POSITIVE else "0 or more"
