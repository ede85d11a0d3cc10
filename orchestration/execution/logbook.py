"""What an attempt has logged: on its way to the driver, and summed up for the manifest."""

from collections.abc import Iterable

from retentia.orchestration.execution.outbox import Outbox
from retentia.orchestration.store.events import Point
from retentia.orchestration.store.manifest import Findings, Stored, Table


class Entries(Stored):
    points: list[Point] = []
    percent: list[str] = []
    samples: list[str] = []
    notes: list[str] = []
    tables: list[Table] = []


class Logbook:
    def __init__(self, outbox: Outbox) -> None:
        self.outbox = outbox
        self._metrics: dict[str, float] = {}
        self._percent: dict[str, None] = {}
        self._notes: list[str] = []
        self._tables: list[Table] = []
        self._kept: Entries | None = None  # for a checkpoint

    def add(
        self,
        *,
        points: Iterable[Point] = (),
        percent: Iterable[str] = (),
        samples: Iterable[str] = (),
        notes: Iterable[str] = (),
        tables: Iterable[Table] = (),
    ) -> None:
        points, samples, notes, tables = list(points), list(samples), list(notes), list(tables)
        self._metrics.update((name, value) for name, _, value, _ in points)
        self._percent.update(dict.fromkeys(percent))
        self._notes += notes
        self._tables += tables
        self.outbox.add(points=points, samples=samples)
        if self._kept:
            self._kept.points.extend(points)
            self._kept.samples.extend(samples)
            self._kept.notes.extend(notes)
            self._kept.tables.extend(tables)

    def use_part(self, attempt: str) -> None:
        self.outbox.add(parts=[attempt])

    def start_keeping(self) -> None:
        self._kept = Entries()

    def kept(self) -> bytes:
        return (self._kept or Entries()).model_copy(update={"percent": [*self._percent]}).encode()

    def restore(self, kept: bytes) -> None:
        self.add(**dict(Entries.model_validate_json(kept)))

    def findings(self) -> Findings:
        return Findings(
            metrics=self._metrics,
            percent=list(self._percent),
            notes=self._notes,
            tables=self._tables,
        )
