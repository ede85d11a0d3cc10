"""What an editor is given, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from retentia.components.data.examples import Example
from retentia.components.data.phrasebook import Phrasebook
from retentia.components.data.records import Record
from retentia.components.models.delta import Delta
from retentia.components.training.reporting import Reporter
from retentia.components.training.tensor_cache import TensorCache


@dataclass(frozen=True)
class Case:
    """A record as an editor is given it: with its place and its rehearsal, and without tests."""

    record: int  # its position among the edits, from 0
    fact: Record
    examples: tuple[Example, ...] = ()  # its rehearsal, for an editor that takes one
    phrasebook: Phrasebook = field(default_factory=Phrasebook)  # that rehearsal's lists

    @property
    def label(self) -> str:
        """Names it in errors."""
        return f"Record {self.record + 1}"


@dataclass(frozen=True)
class Bench:
    """What stays the same from edit to edit."""

    model: PreTrainedModel  # frozen; the original at first, and in a sequence the latest one
    tokenizer: PreTrainedTokenizerBase
    reporter: Reporter
    seed: int = 0
    statistics: Path | None = None  # the output of edit.statistics
    hypernetwork: Path | None = None  # the output of edit.hypernetwork
    generic: tuple[Example, ...] = ()  # all of the rehearsal's generic examples
    cache: TensorCache = field(default_factory=TensorCache)  # of what the original model gives
    sequential: bool = False  # whether each edit is made on top of the earlier ones


@dataclass(frozen=True)
class Change:
    """The outcome of one edit."""

    delta: Delta  # empty where there was nothing to write
    parameters: int = 0  # how many weights it adds or edits
    kept: Mapping[str, Tensor] = field(default_factory=dict)  # stored, and given to `remember`
    reread: Callable[[], "Change"] | None = None  # from the store, so that no editor need hold it

    @classmethod
    def added(cls, delta: Delta, kept: Mapping[str, Tensor] | None = None) -> "Change":
        """One whose parameters are the delta's own entries."""
        return cls(delta, sum(tensor.numel() for tensor in delta.values()), kept or {})


class Editor:
    """Subclass this and write `edit`. Further arguments of `__init__` are the editor's options.

    A protocol builds the editor while `bench.model` is still the original. The single protocol
    then calls `edit` for each case and the batch protocol once for all. The sequential one calls
    `edit`, merges the delta into `bench.model`, and calls `remember`.
    """

    takes_materials = False  # whether it can teach a case whose `fact.kind` is not "fact"
    data_parallel = False  # whether several workers can share its steps, with one worker's result

    def __init__(self, bench: Bench) -> None:
        self.bench = bench

    def check(self, case: Case) -> None:
        """Raise ValueError for a case that cannot be taught. All are checked before any edit."""

    def edit(self, cases: Sequence[Case], generic: Sequence[Example]) -> Change:
        """Compute the change that teaches `cases`, and leave `bench.model` as it was.

        `generic` holds those of `bench.generic`, the original's replies to unrelated questions,
        that no edit so far touches on. Torch's generator is seeded from the seed and the cases.
        """
        raise NotImplementedError(f"{type(self).__name__} has no `edit` method.")

    def remember(self, cases: Sequence[Case], change: Change) -> None:
        """Take note of an edit that is now in the model.

        A resumed sequence calls only this for its stored edits, so whatever a later edit depends
        on must be set here and not in `edit`.
        """
