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


_Added = tuple[list[Point], list[str], list[str], list[Table]]


class Logbook:
    def __init__(self, outbox: Outbox) -> None:
        self.outbox = outbox
        self._metrics: dict[str, float] = {}
        self._percent: dict[str, None] = {}
        self._notes: list[str] = []
        self._tables: list[Table] = []
        self._kept: list[_Added] | None = None  # for checkpoints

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
        if self._kept is not None:
            self._kept.append((points, samples, notes, tables))

    def use_part(self, attempt: str) -> None:
        self.outbox.add(parts=[attempt])

    def mark(self) -> int:
        """The present place, for `since`. Nothing is kept before the first mark."""
        self._kept = self._kept or []
        return len(self._kept)

    def since(self, mark: int) -> bytes:
        entries = Entries(percent=list(self._percent))
        for points, samples, notes, tables in (self._kept or [])[mark:]:
            entries.points.extend(points)
            entries.samples.extend(samples)
            entries.notes.extend(notes)
            entries.tables.extend(tables)
        return entries.encode()

    def restore(self, kept: bytes) -> None:
        self.add(**dict(Entries.model_validate_json(kept)))

    def findings(self) -> Findings:
        return Findings(
            metrics=self._metrics,
            percent=list(self._percent),
            notes=self._notes,
            tables=self._tables,
        )
