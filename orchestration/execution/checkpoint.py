"""`ctx.checkpoint`: what an attempt leaves for the next one."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from retentia.orchestration.digests import digest_value
from retentia.orchestration.execution.logbook import Logbook
from retentia.orchestration.execution.messages import Task
from retentia.orchestration.store.manifest import Manifest
from retentia.orchestration.store.outputs import Outputs, new_attempt

_STATE, _LOGGED = "state", "logged.json"


class Checkpoint:
    """Each write replaces the last one whole, so a crash in the middle leaves the last one.

    With it goes what the stage has logged since it first looked at its checkpoint. An attempt
    that resumes logs that again, so its curves are complete and have no point twice.
    """

    def __init__(self, outputs: Outputs, task: Task, logbook: Logbook) -> None:
        self._outputs = outputs
        self._task = task
        self._logbook = logbook
        # `--rerun` starts afresh, but its own retries resume.
        self._key = digest_value(["checkpoint", task.key, task.rerun and task.run_id])
        self._looked = False
        self._resumed = False
        self._manifest: Manifest | None = None

    @property
    def done(self) -> bool:
        if not self._looked:
            self._looked = True
            self._logbook.start_keeping()
            self._manifest = self._outputs.find(self._key, self._task.digests)
        return self._manifest is not None

    @property
    def folder(self) -> Path:
        if not self.done or self._manifest is None:
            raise ValueError("There is no checkpoint yet. Ask `ctx.checkpoint.done` first.")
        stored = self._outputs.fetch(self._manifest)
        if not self._resumed:
            self._resumed = True
            self._logbook.use_part(self._manifest.attempt)
            self._logbook.restore((stored / _LOGGED).read_bytes())
        return stored / _STATE

    @contextlib.contextmanager
    def write(self) -> Iterator[Path]:
        _ = self.done
        task, attempt = self._task, new_attempt()
        with self._outputs.drafting(attempt) as folder:
            (folder / _STATE).mkdir()
            yield folder / _STATE
            (folder / _LOGGED).write_bytes(self._logbook.kept())
        self._manifest = self._outputs.publish(
            self._key, attempt, task.run_id, task.digests, supersede=True
        )
        self._resumed = True
        self.remove(sparing=attempt)

    def remove(self, sparing: str | None = None) -> None:
        for name, manifest in self._outputs.generations(self._key) if self._looked else ():
            if manifest.attempt != sparing and manifest.inputs == self._task.digests:
                self._outputs.storage.remove(name)
                self._outputs.discard(manifest.attempt)
