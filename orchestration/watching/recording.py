"""The reads of one attempt: what it depends on beyond its key."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from retentia.orchestration.planning.surroundings import (
    Reads,
    merge,
)
from retentia.orchestration.store.manifest import UNSTEADY
from retentia.orchestration.watching import hooks
from retentia.orchestration.watching.observation import Observation
from retentia.orchestration.watching.verdict import Verdict

_STARTUP = str(Path(hooks.__file__).with_name("startup"))


class Recording:
    def __init__(self, seen: Observation) -> None:
        self.seen = seen
        self.implied: list[str] = []  # reads whose state is to be asked only when it is needed
        self.exchange: Callable[[Reads], list[Reads]] | None = None  # with the other workers
        self._added: dict[str, str] = {}
        self._last: tuple[object, dict[str, str]] = (None, {})

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        if any(not name.startswith("retentia") for name in self.seen.code):
            os.environ[hooks.SETTINGS] = json.dumps(self.seen.watch.settings)
            paths = [_STARTUP, os.environ.get("PYTHONPATH")]
            os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
            self.seen.watch.set_variables |= {hooks.SETTINGS, "PYTHONPATH"}
            self.seen.watch.set_anyway |= {hooks.SETTINGS, "PYTHONPATH"}
        with hooks.watching(self.seen.watch):
            yield

    def protect(self, inputs: list[str]) -> None:
        """Those that lie outside the store."""
        self.seen.watch.settings.inputs.extend(inputs)
        if inputs and hooks.SETTINGS in os.environ:
            os.environ[hooks.SETTINGS] = json.dumps(self.seen.watch.settings)

    def close(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.seen.watch.settings.journal)

    def holds(self, reads: Reads | None) -> bool:
        with hooks.paused():
            return reads is not None and not any(
                self.seen.surroundings.changed(reads, self.seen.given)
            )

    def add(self, read: str) -> None:
        with hooks.paused():
            self._added[read] = self.seen.surroundings.state(read, self.seen.given)

    def inherit(self, reads: Reads) -> None:
        """Those of a part or a checkpoint that the attempt builds on."""
        merge(self._added, reads)

    def reads(self, *, final: bool = False) -> dict[str, str]:
        """All so far. Until the `final` call, they are judged anew only if there are new ones."""
        while self.implied:
            self.add(self.implied.pop())
        with hooks.paused():
            notes = self.seen.notes()
            news = sum(what != "input" for what, _, _ in notes), self.seen.opens.read()
            if final or news != self._last[0]:
                try:
                    self._last = news, Verdict(self.seen, notes).reach()
                except (OSError, ValueError):  # the work is kept, and served to no later run
                    self._last = news, {"file:something that it read": UNSTEADY}
            reads = dict(self._last[1])
            merge(reads, self._added)
            for others in self.exchange(reads) if self.exchange else ():
                merge(reads, others)
        return dict(sorted(reads.items()))
