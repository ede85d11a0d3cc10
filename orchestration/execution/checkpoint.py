"""`ctx.checkpoint`: what an attempt leaves for the next one."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from retentia.orchestration.digests import digest_value
from retentia.orchestration.execution.logbook import Logbook
from retentia.orchestration.execution.parts import Parts
from retentia.orchestration.store.folder_storage import remove_path
from retentia.orchestration.store.manifest import Manifest
from retentia.orchestration.store.outputs import new_attempt

_STATE, _LOGGED = "state", "logged.json"


class StoredCheckpoint:
    """Each write replaces the last one whole, so a crash in the middle leaves the last one.

    With it goes what the stage has logged since it first looked at its checkpoint. An attempt
    that resumes logs that again, so its curves are complete and have no point twice.

    Of several workers, all read it and only rank 0 stores it. The others write into `scratch`.
    """

    def __init__(
        self, parts: Parts, logbook: Logbook, scratch: Path | None, key: str | None = None
    ) -> None:
        self._parts = parts
        self._outputs = parts.outputs
        self._task = task = parts.task
        self._logbook = logbook
        self._scratch = scratch
        # `--rerun` starts afresh, but its own retries resume.
        self._key = key or digest_value(["checkpoint", task.key, task.rerun and task.run_id])
        self._mark: int | None = None  # in the logbook, at the first look
        self._resumed = False
        self._manifest: Manifest | None = None
        self._unstored: Path | None = None
        self._sections: list[StoredCheckpoint] = []
        self._counts: Counter[str] = Counter()

    @property
    def done(self) -> bool:
        self._look()
        return self._manifest is not None or self._unstored is not None

    @property
    def folder(self) -> Path:
        self._look()
        if self._unstored:
            return self._unstored
        if self._manifest is None:
            raise ValueError("There is no checkpoint yet. Ask `ctx.checkpoint.done` first.")
        stored = self._outputs.fetch(self._manifest)
        if not self._resumed:
            self._resumed = True
            self._logbook.use_part(self._manifest.attempt)
            self._logbook.restore((stored / _LOGGED).read_bytes())
        return stored / _STATE

    @contextlib.contextmanager
    def write(self) -> Iterator[Path]:
        mark, task, attempt = self._look(), self._task, new_attempt()
        if self._scratch:
            (self._scratch / attempt).mkdir(parents=True)
            yield self._scratch / attempt
            if self._unstored:
                remove_path(self._unstored)
            self._unstored = self._scratch / attempt
            return
        with self._outputs.drafting(attempt) as folder:
            (folder / _STATE).mkdir()
            yield folder / _STATE
            (folder / _LOGGED).write_bytes(self._logbook.since(mark))
        self._manifest = self._outputs.publish(
            self._key, attempt, task.run_id, task.digests, reads=self._parts.reads(), supersede=True
        )
        self._resumed = True
        self.remove(sparing=attempt)

    def section(self) -> "StoredCheckpoint":
        # A retry skips the work that this checkpoint and finished parts hold, with its sections.
        # So sections are counted from the last change to either.
        held = self._unstored.name if self._unstored else self._manifest and self._manifest.attempt
        place = digest_value([self._key, held, self._parts.finished()])
        self._counts[place] += 1
        key = digest_value([place, self._counts[place]])
        self._sections.append(StoredCheckpoint(self._parts, self._logbook, self._scratch, key))
        return self._sections[-1]

    def remove(self, sparing: str | None = None) -> None:
        """With its sections, which no attempt can reach once this has changed."""
        while self._sections:
            self._sections.pop().remove()
        for name, manifest in self._outputs.generations(self._key) if self._manifest else ():
            if manifest.attempt != sparing and manifest.inputs == self._task.digests:
                self._outputs.storage.remove(name)
                self._outputs.discard(manifest.attempt)

    def _look(self) -> int:
        if self._mark is None:
            self._mark = self._logbook.mark()
            self._manifest = self._outputs.find(self._key, self._task.digests, self._holds)
            if self._manifest:
                self._parts.build_on(self._manifest)
        return self._mark

    def _holds(self, manifest: Manifest) -> bool:
        """A retry always resumes. If a read has changed since, no later run gets its result."""
        return manifest.run_id == self._task.run_id or self._parts.holds(manifest)
