"""Takes ready work from the store or sends it to the cluster, and acts on what comes back."""

import contextlib
import time
from dataclasses import dataclass
from queue import Empty

from retentia.orchestration.execution.graph import Graph, Work
from retentia.orchestration.execution.journal import Journal
from retentia.orchestration.execution.launcher import Launcher
from retentia.orchestration.execution.messages import Delivery, Outcome
from retentia.orchestration.store.events import Logged
from retentia.orchestration.store.manifest import Manifest
from retentia.orchestration.store.outputs import Outputs, new_attempt


@dataclass
class _Flight:
    """An attempt that has been launched."""

    work: Work
    batches: int = 0  # how many have been recorded
    started: float | None = None


class Scheduler:
    """Ray decides where and when a launched attempt runs, within the resources it asked for."""

    def __init__(self, outputs: Outputs, journal: Journal, launcher: Launcher) -> None:
        self.graph = Graph(journal)
        self._outputs = outputs
        self._journal = journal
        self._launcher = launcher
        self._flights: dict[str, _Flight] = {}

    def advance(self, seconds: float) -> None:
        """Start all that is ready, then handle the next news, waiting at most `seconds` for it."""
        while self.graph.ready:
            work = self.graph.ready.popleft()
            if not work.ended:
                self._start(work)
        if self.graph.busy:
            with contextlib.suppress(Empty):
                self._handle(self._launcher.inbox.get(timeout=seconds))

    def cancel(self) -> None:
        for attempt in self._flights:
            self._launcher.cancel(attempt)
        self._flights.clear()
        for work in self.graph.unfinished():
            self.graph.change(work, "cancelled")

    def _start(self, work: Work) -> None:
        step = work.step
        needs = {
            name: [source.manifest for source in work.inputs[name] if source.manifest]
            for name in sorted(work.inputs)
        }
        digests = [manifest.digest for found in needs.values() for manifest in found]
        found = None if step.rerun else step.pinned or self._outputs.find(step.key, digests)
        if found:
            self._succeed(work, found)
            return
        attempt = new_attempt()
        self._flights[attempt] = _Flight(work)
        self._launcher.launch(work.trial, step, attempt, needs)

    def _handle(self, message: Delivery | Outcome) -> None:
        attempt = message.batch.attempt if isinstance(message, Delivery) else message.attempt
        if (flight := self._flights.get(attempt)) is None:
            return  # it has ended already
        work = flight.work
        if flight.started is None:
            flight.started = time.monotonic()
            work.attempt, work.host, work.attempts = attempt, message.host, work.attempts + 1
            work.seconds = work.error = None
            self.graph.change(work, "running")
        if isinstance(message, Delivery):
            self._record(flight, message.batch)
        else:
            self._land(self._flights.pop(attempt), message)

    def _record(self, flight: _Flight, batch: Logged) -> None:
        """Batches are taken once and in order. What a gap leaves out is read at the end."""
        if batch.number == flight.batches:
            flight.batches += 1
            self._journal.emit(batch)

    def _land(self, flight: _Flight, outcome: Outcome) -> None:
        work, last = flight.work, outcome.undelivered
        if not last or last[0].number > flight.batches:
            last = (*self._outputs.records(outcome.attempt), *last)
        for batch in last:
            self._record(flight, batch)
        if outcome.manifest:
            self._succeed(work, outcome.manifest)
            return
        if not self._outputs.is_published(work.step.key, outcome.attempt):
            self._outputs.discard(outcome.attempt)
        elif manifest := self._outputs.manifest(outcome.attempt):  # its worker died just after
            self._succeed(work, manifest)
            return
        work.error = outcome.error
        work.seconds = outcome.seconds or time.monotonic() - (flight.started or 0)
        if work.attempts > work.step.retries:
            self.graph.change(work, "failed")
        else:
            self.graph.change(work, "pending")
            self.graph.ready.appendleft(work)

    def _succeed(self, work: Work, manifest: Manifest) -> None:
        made = manifest.provenance
        assert made is not None
        self._journal.emit(self._outputs.announce(manifest))
        computed = manifest.attempt == work.attempt
        work.manifest, work.attempt, work.error = manifest, manifest.attempt, None
        work.seconds, work.host = made.seconds, made.host
        self.graph.change(work, "done" if computed else "cached")
