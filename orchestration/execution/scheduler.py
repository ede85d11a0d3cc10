"""Takes ready work from the store or sends it to the cluster, and acts on what comes back."""

import contextlib
import random
import time
from dataclasses import dataclass
from queue import Empty

from retentia.orchestration.errors import UsageError
from retentia.orchestration.execution.graph import Graph, Work
from retentia.orchestration.execution.journal import Journal
from retentia.orchestration.execution.launcher import Launcher
from retentia.orchestration.execution.messages import Delivery, Outcome
from retentia.orchestration.execution.outbox import Printed
from retentia.orchestration.planning.freshness import doubtful_outputs, find_output
from retentia.orchestration.redaction import SECRETS
from retentia.orchestration.store.events import Logged
from retentia.orchestration.store.leases import Leases
from retentia.orchestration.store.manifest import Manifest
from retentia.orchestration.store.outputs import Outputs, new_attempt

FREE_DEATHS = 3  # how often a worker may die under a stage without using up its `retries`
_ROUND_SECONDS = 0.25  # between looks at timeouts and at others' leases


@dataclass
class _Flight:
    """An attempt that has been launched. Its work holds the lease of its key meanwhile."""

    work: Work
    asking: bool = False  # it only judges stored outputs
    batches: int = 0  # how many have been recorded
    characters: int = 0  # of its log
    started: float | None = None
    node: str | None = None
    timed_out: bool = False


class Scheduler:
    """Ray decides where and when a launched attempt runs, within the resources it asked for."""

    def __init__(
        self, outputs: Outputs, leases: Leases, journal: Journal, launcher: Launcher
    ) -> None:
        self.graph = Graph(journal)
        self._outputs = outputs
        self._leases = leases
        self._journal = journal
        self._launcher = launcher
        self._flights: dict[str, _Flight] = {}
        self._waiting: list[Work] = []  # for another run, which is computing the same key
        self._next_round = 0.0

    def advance(self, seconds: float) -> None:
        """Start all that is ready, or else handle the next news, waiting at most `seconds`."""
        self._stop_abandoned()
        if time.monotonic() >= self._next_round:
            self._make_round()
        if self.graph.ready:
            until = time.monotonic() + seconds
            while self.graph.ready and time.monotonic() < until:
                self._start(self.graph.ready.popleft())
            return
        with contextlib.suppress(Empty):
            self._handle(self._launcher.inbox.get(timeout=seconds))

    def close(self) -> None:
        """Cancel whatever is unfinished."""
        self.graph.drop_all()
        self._stop_abandoned()

    def _stop_abandoned(self) -> None:
        """What such an attempt leaves in the store is for `gc`: it may be publishing just now."""
        if self.graph.take_abandoned():
            for attempt, flight in list(self._flights.items()):
                if flight.work.ended:
                    del self._flights[attempt]
                    self._launcher.cancel(attempt)
                    self._last_words(attempt, flight)
                    with contextlib.suppress(OSError):  # then it expires with the run
                        self._leases.release(flight.work.step.key)

    def _make_round(self) -> None:
        now = time.monotonic()
        for attempt, flight in self._flights.items():
            limit = flight.work.step.timeout
            if limit and flight.started and not flight.timed_out and now - flight.started > limit:
                flight.timed_out = True
                self._launcher.cancel(attempt)
        waiting, self._waiting = self._waiting, []
        for work in waiting:
            self._start(work)
        # At random, so that two runs that stepped back from one lease do not meet again.
        pause = max(_ROUND_SECONDS, 3 * (time.monotonic() - now)) * random.uniform(1, 2)
        self._next_round = time.monotonic() + pause

    def _start(self, work: Work) -> None:
        if work.ended:
            return
        step, needs = work.step, work.input_manifests()
        inputs = [manifest for found in needs.values() for manifest in found]
        remote = self._launcher.is_remote

        def find() -> Manifest | None:
            if step.rerun or step.pinned:
                return None if step.rerun else step.pinned
            return find_output(self._outputs, step, inputs, remote=remote)

        if found := find():
            self._succeed(work, found)
        elif not self._leases.acquire(step.key):
            self._waiting.append(work)
        elif found := find():  # the lease's last holder may have published since the first look
            self._leases.release(step.key)
            self._succeed(work, found)
        else:
            asks = remote and not (step.rerun or work.asked)
            self._launch(work, doubtful_outputs(self._outputs, step, inputs) if asks else [])

    def _launch(self, work: Work, doubtful: list[Manifest], *, retire: bool = False) -> None:
        """With `doubtful` outputs, the worker only says which of them holds on its machine."""
        attempt, needs, avoid = new_attempt(), work.input_manifests(), work.deadly_nodes
        try:
            self._launcher.launch(work.trial, work.step, attempt, needs, avoid, doubtful, retire)
        except UsageError as error:  # in a trial that was planned after the run began
            self._leases.release(work.step.key)
            work.error = SECRETS.hide(str(error))
            self.graph.change(work, "failed")
        else:
            self._flights[attempt] = _Flight(work, asking=bool(doubtful))

    def _handle(self, message: Delivery | Outcome) -> None:
        attempt = message.batch.attempt if isinstance(message, Delivery) else message.attempt
        if (flight := self._flights.get(attempt)) is None:
            return  # it has ended already
        work = flight.work
        if isinstance(message, Outcome) and (flight.asking or message.needs_new_process):
            self._go_on(self._flights.pop(attempt), message)
            return
        if flight.started is None:
            flight.started = time.monotonic()
            work.attempt, work.host, work.attempts = attempt, message.host, work.attempts + 1
            work.seconds = work.error = None
            self.graph.change(work, "running")
        if isinstance(message, Delivery):
            flight.node = message.node
            self._record(flight, message.batch)
        else:
            self._land(self._flights.pop(attempt), message)
            self._leases.release(work.step.key)

    def _go_on(self, flight: _Flight, outcome: Outcome) -> None:
        """After a task that was no attempt at the stage."""
        work = flight.work
        if outcome.manifest:
            self._leases.release(work.step.key)
            self._succeed(work, outcome.manifest)
            return
        work.asked = True
        work.attempts -= flight.started is not None
        self._outputs.discard(outcome.attempt)
        self._launch(work, [], retire=outcome.needs_new_process)

    def _record(self, flight: _Flight, batch: Logged) -> None:
        """Batches are taken once and in order. What a gap leaves out is read at the end."""
        if batch.number == flight.batches:
            flight.batches += 1
            flight.characters += len(batch.text)
            self._journal.emit(batch)

    def _last_words(self, attempt: str, flight: _Flight) -> str:
        """What a worker on this machine printed just before it was stopped."""
        return Printed(attempt).take(last=True)[flight.characters :]

    def _land(self, flight: _Flight, outcome: Outcome) -> None:
        work, attempt, last = flight.work, outcome.attempt, outcome.undelivered
        if not last or last[0].number > flight.batches:
            last = (*self._outputs.records(attempt), *last)
        for batch in last:
            self._record(flight, batch)
        if outcome.manifest:
            self._succeed(work, outcome.manifest)
            return
        # Its worker may have died just after publishing.
        manifest = self._outputs.manifest(attempt)
        published = manifest and self._outputs.is_published(work.step.key, attempt)
        if manifest and published and self._outputs.is_whole(manifest):
            self._succeed(work, manifest)
            return
        if text := self._last_words(attempt, flight) + outcome.log:
            self._record(flight, Logged(attempt=attempt, number=flight.batches, text=text))
        self._outputs.discard(attempt)
        self._fail(flight, outcome)

    def _fail(self, flight: _Flight, outcome: Outcome) -> None:
        work = flight.work
        work.seconds = outcome.seconds or time.monotonic() - (flight.started or 0)
        work.error = SECRETS.hide(outcome.error or "")
        if flight.timed_out:
            work.error = f"It ran past its timeout of {work.step.timeout:g} seconds."
        elif outcome.died:
            work.deaths += 1
            work.deadly_nodes |= {flight.node} if flight.node else set()
        if work.attempts - min(work.deaths, FREE_DEATHS) > work.step.retries:
            self.graph.change(work, "failed")
        else:
            self.graph.change(work, "pending")
            self.graph.ready.appendleft(work)

    def _succeed(self, work: Work, manifest: Manifest) -> None:
        made = manifest.provenance
        assert made is not None
        self._journal.emit(self._outputs.announce(manifest))
        self._launcher.keep_pins(manifest)
        computed = manifest.attempt == work.attempt
        work.manifest, work.attempt, work.error = manifest, manifest.attempt, None
        work.seconds, work.host = made.seconds, made.host
        self.graph.change(work, "done" if computed else "cached")
