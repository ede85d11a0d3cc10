"""A context with the real checkpoint, for attempts that follow each other in one process."""

from dataclasses import dataclass
from types import SimpleNamespace

from retentia.orchestration.execution.checkpoint import StoredCheckpoint
from retentia.orchestration.execution.context import WorkerContext
from retentia.orchestration.execution.logbook import Logbook
from retentia.orchestration.execution.messages import Grant
from retentia.orchestration.execution.parts import Parts
from retentia.orchestration.store.outputs import Outputs, new_attempt
from retentia.orchestration.store.storage import open_storage


class Crash(Exception):
    pass


@dataclass
class Points:
    """In the place of the outbox. It crashes the attempt instead of taking one point too many."""

    most: float
    taken: list
    own: int = 0  # the progress reports of this attempt's own steps

    def add(self, *, points=(), progress=None, **_):
        if points and len(self.taken) >= self.most:
            raise Crash
        self.taken += [point[:3] for point in points]
        self.own += progress is not None and progress.unit == "steps"


def attempt(store, crash_after=float("inf")):
    """A context, and what it has logged as (name, step, value)."""
    task = SimpleNamespace(
        key="key",
        run_id="run",
        rerun=False,
        digests=[],
        target="",
        code={},
        grant=Grant(1, 0, "cpu"),
    )
    outputs, points = Outputs(open_storage(str(store))), Points(crash_after, [])
    logbook = Logbook(points)
    parts = Parts(outputs, task, {}, logbook.use_part)
    checkpoint = StoredCheckpoint(parts, logbook, None)
    return WorkerContext(outputs.begin(new_attempt()), 0, logbook, parts, checkpoint), points
