"""What surrounds a stage in its worker: it is watched, and leaves nothing for the next one."""

import contextlib
import json
import os
import sys
import tempfile
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path

from retentia.orchestration.execution.input_guard import InputGuard
from retentia.orchestration.execution.messages import Task
from retentia.orchestration.execution.process_state import ProcessState
from retentia.orchestration.planning.freshness import chooses_format, number_format
from retentia.orchestration.planning.hub import HubPins, pinning
from retentia.orchestration.planning.surroundings import FORMAT, Given, Reads, Surroundings
from retentia.orchestration.store.manifest import Manifest
from retentia.orchestration.store.outputs import Outputs
from retentia.orchestration.watching import hooks
from retentia.orchestration.watching.observation import Observation
from retentia.orchestration.watching.recording import Recording


class Enclosure:
    _running: "Enclosure | None" = None

    def __init__(self, task: Task, outputs: Outputs, code: Path) -> None:
        self._task = task
        self._outputs = outputs
        self._inputs = [each for name in sorted(task.needs) for each in task.needs[name]]
        self._guard: InputGuard | None = None
        self._run_before = frozenset(ProcessState.modules_run)
        self._hub = HubPins(None)
        self._hub.adopt(task.pins)
        own = task.target.partition(":")[0].partition(".")[0]
        settings = hooks.Settings(
            store=f"{outputs.storage.root}/",
            snapshot=str(code),
            inputs=[],
            own=[own],
            libraries=[name for name in task.libraries if name != own],
            journal=f"{tempfile.gettempdir()}/retentia-{task.attempt}.reads",
        )
        self._watch = hooks.Watch(settings)
        self._watch.after_import = self._notice_imports
        os.environ.setdefault(hooks.SETTINGS, "")  # a new name would start a search for secrets
        self._state = ProcessState()
        surroundings = Surroundings(
            outputs.storage,
            lambda: {name: digest for name, (_, digest) in task.snapshot.files.items()},
            self._hub.dataset,
            self._state.environment,
        )
        attempts = [each.attempt for each in self._inputs]
        given = Given(task.names, attempts, lambda: number_format(task.grant.device))
        texts = _texts(task.keyed)
        self._seen = Observation(self._watch, surroundings, given, task.target, task.code, texts)
        self._seen.is_distributed = task.grant.workers > 1
        self.recording = Recording(self._seen)
        self.recording.exchange = self._exchange_reads if task.grant.workers > 1 else None
        self.recording.implied += [FORMAT] if chooses_format(task.code, task.keyed) else []

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Within this the stage's code is imported and called."""
        Enclosure._running = self
        try:
            with self.recording.running():
                yield
        finally:
            Enclosure._running = None
            self._state.restore(self._watch)
            if self._guard:
                self._guard.close()

    def admit(self, copies: Mapping[Path, Path]) -> None:
        """Once the inputs are here. `copies` says where the stage reads each of its files."""
        task, recording = self._task, self.recording
        kept = [copy for _, copy in task.files.values() if copy]
        self._guard = InputGuard(self._outputs, [*self._inputs, *kept])
        self._seen.before_beyond_sight = self._guard.keep_spares
        if self._seen.is_beyond_sight:
            self._guard.keep_spares()
        for path, copy in copies.items():
            for option, names in task.names.items():
                self._seen.named.setdefault(str(copy), []).extend([option] * (path.name in names))
        self._watch.named.update(self._seen.named)
        store = self._outputs.storage.root
        recording.protect([os.path.realpath(x) for x in copies.values() if store not in x.parents])

    def holding(self, manifests: tuple[Manifest, ...]) -> Manifest | None:
        """The first of some stored outputs that running the stage here would give."""
        whole = filter(self._outputs.is_whole, manifests)
        return next((each for each in whole if self.recording.holds(each.reads)), None)

    def failed_for_being_warm(self, failure: BaseException | None) -> bool:
        """Whether a module failed that has run here before, such as one that registers a name."""
        while failure:
            for frame, _ in traceback.walk_tb(failure.__traceback__):
                code = frame.f_code
                if code.co_name == "<module>" and code.co_filename in self._run_before:
                    return True
            failure = failure.__context__
        return False

    def _exchange_reads(self, reads: Reads) -> list[Reads]:
        """Workers other than the first leave theirs in the store, and the first gets those."""
        storage, (attempt, _, rank) = self._outputs.storage, self._task.attempt.partition("-")
        if rank:
            storage.write(f"attempts/{attempt}/reads-{rank}.json", json.dumps(reads).encode())
            return []
        names = (f"attempts/{attempt}/reads-{x}.json" for x in range(1, self._task.grant.workers))
        return [json.loads(storage.read(name) or b"{}") for name in names]

    def _notice_imports(self) -> None:
        self._state.notice_imports(self._seen.modules.values())
        library = getattr(sys.modules.get("datasets"), "__dict__", {})
        if "load_dataset" in library and "_pinned_by_retentia" not in library:
            library["_pinned_by_retentia"] = True
            library["load_dataset"] = pinning(library["load_dataset"], Enclosure._commit)

    @staticmethod
    def _commit(label: str) -> str:
        if (self := Enclosure._running) is None:
            return ""
        self.recording.add(f"dataset:{label}")
        return self._hub.dataset(label)


def _texts(keyed: object) -> list[str]:
    if isinstance(keyed, Mapping | list):
        items = keyed.values() if isinstance(keyed, Mapping) else keyed
        return [text for item in items for text in _texts(item)]
    return [keyed] if isinstance(keyed, str) else []
