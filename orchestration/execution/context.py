"""The `Context` that a worker hands to a stage."""

import json
import math
import operator
import sys
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, SupportsFloat

from pydantic_core import to_jsonable_python

from retentia.orchestration.execution.checkpoint import StoredCheckpoint
from retentia.orchestration.execution.logbook import Logbook
from retentia.orchestration.execution.parts import Parts, StoredPart
from retentia.orchestration.execution.producers import read_producer
from retentia.orchestration.redaction import SECRETS
from retentia.orchestration.stages.context import Producer
from retentia.orchestration.store.events import Point, Progress
from retentia.orchestration.store.manifest import Table


class WorkerContext:
    def __init__(
        self, output: Path, rank: int, logbook: Logbook, parts: Parts, checkpoint: StoredCheckpoint
    ) -> None:
        self.output = output
        self.rank = rank
        self.workers = parts.task.grant.workers
        self.chosen_device = parts.task.grant.device
        self.checkpoint = checkpoint
        self._logbook = logbook
        self._parts = parts
        self._bar: tuple[str, int] | None = None
        self._bar_start = (0, 0.0)  # done, time

    @property
    def device(self) -> str:
        torch = sys.modules.get("torch")
        if self.chosen_device.startswith("cuda") and torch and not torch.cuda.is_available():
            self.chosen_device = "cpu"
            self.note("It was given a GPU that torch cannot use, so it ran on the CPU.")
        return self.chosen_device

    def log(
        self,
        metrics: Mapping[str, SupportsFloat],
        step: int | None = None,
        *,
        percent: bool = False,
    ) -> None:
        step = None if step is None else operator.index(step)
        if step is not None and abs(step) >= 2**63:
            raise ValueError(f"The step {step} does not fit in 64 bits.")
        now = time.time()
        points: list[Point] = [
            (_name(name), step, _number(name, value), now) for name, value in metrics.items()
        ]
        self._logbook.add(points=points, percent=[point[0] for point in points if percent])

    def log_samples(self, samples: Iterable[Mapping[str, object]]) -> None:
        self._logbook.add(samples=[_sample(sample) for sample in samples])

    def progress(self, done: int, total: int, unit: str = "steps") -> None:
        now = time.monotonic()
        if self._bar != (unit, total) or done < self._bar_start[0]:
            self._bar, self._bar_start = (unit, total), (done, now)
        made, seconds = done - self._bar_start[0], now - self._bar_start[1]
        # The items of one batch are counted within a moment, which says nothing of the rate.
        rate = made / seconds if made and seconds >= 1 else None
        self._logbook.outbox.add(
            progress=Progress(done=done, total=total, unit=recordable(unit), rate=rate)
        )

    def note(self, text: str) -> None:
        self._logbook.add(notes=[recordable(text)])
        print(recordable(text))

    def show(self, title: str, rows: Iterable[Mapping[str, str]]) -> None:
        cells = [
            {recordable(name): recordable(cell, str(name)) for name, cell in row.items()}
            for row in rows
        ]
        self._logbook.add(tables=[Table(title=recordable(title), rows=cells)])

    def fetch(self, path: Path) -> Path:
        outputs = self._parts.outputs
        for manifests in self._parts.task.needs.values():
            for manifest in manifests:
                if path.is_relative_to(outputs.folder(manifest.attempt)):
                    outputs.fetch_file(manifest, path)
                    return path
        raise ValueError(f"ctx.fetch takes a file in one of the stage's input folders, not {path}.")

    def producer(self, folder: Path) -> Producer:
        outputs = self._parts.outputs
        needs = self._parts.task.needs
        for place, manifest in enumerate(each for name in sorted(needs) for each in needs[name]):
            if outputs.folder(manifest.attempt) == folder:
                if self._parts.recording:  # metrics may differ where outputs do not
                    self._parts.recording.add(f"producer:{place}")
                return read_producer(outputs, manifest)
        raise ValueError(f"ctx.producer takes one of the stage's input folders, not {folder}.")

    def memo(self, *ingredients: object) -> StoredPart:
        return self._parts.part(ingredients)


def recordable(value: object, name: str = "", *, printed: bool = False) -> str:
    """Text without secrets that UTF-8 can hold: half of a surrogate pair is spelled out."""
    text = str(value)
    text = SECRETS.hide(text, printed=True) if printed else SECRETS.hide_in_data(text, name)
    return text.encode(errors="backslashreplace").decode()


def _name(name: object) -> str:
    if not isinstance(name, str) or not name or not name.isprintable():
        raise ValueError(f"A metric needs a printable name, not {name!r}.")
    return recordable(name)


def _number(name: str, value: SupportsFloat) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(
            f"The metric '{name}' must be one number, but is {value!r:.80}. "
            "Use ctx.log_samples for anything else."
        ) from None


def _sample(sample: Mapping[str, object]) -> str:
    if not isinstance(sample, Mapping):
        raise TypeError(
            f"ctx.log_samples takes a list of mappings, but one item is {sample!r:.80}."
        )
    return json.dumps(_plain(sample), ensure_ascii=False, allow_nan=False)


def _plain(value: Any, name: str = "") -> object:
    """Strict JSON data. It has no NaN or infinity, so those become text."""
    if isinstance(value, str):
        return recordable(value, name)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if type(value) is int and SECRETS.is_named(str(value), name):
        return recordable(value, name)
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, Mapping):
        return {recordable(key): _plain(item, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, name) for item in value]
    return _plain(value.tolist() if hasattr(value, "tolist") else to_jsonable_python(value))
