"""`ctx.memo`: parts of a stage, each stored under a key of its own."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from pydantic_core import to_jsonable_python

from retentia.orchestration.digests import digest_path, digest_value
from retentia.orchestration.execution.messages import Task
from retentia.orchestration.stages.declaration import ModelSource
from retentia.orchestration.stages.paths import as_json
from retentia.orchestration.store.manifest import Manifest
from retentia.orchestration.store.outputs import Outputs, new_attempt
from retentia.orchestration.watching.recording import Recording


class Parts:
    """The parts that one attempt asks for."""

    def __init__(
        self,
        outputs: Outputs,
        task: Task,
        known: Mapping[Path, str],
        use: Callable[[str], None],
        recording: Recording | None = None,
    ) -> None:
        self.recording = recording
        self.outputs = outputs
        self.task = task
        self.use = use  # is told the attempt of each part that is found
        self._code = digest_value([task.target, task.code])
        self._known = known  # the digests of input folders and files
        self._parts: dict[str, StoredPart] = {}

    def part(self, ingredients: Sequence[object]) -> "StoredPart":
        parents: list[StoredPart] = []

        def identify(value: object) -> object:
            if isinstance(value, StoredPart):
                parents.append(value)
                return {"part": value.key}
            if isinstance(value, ModelSource):
                return identify(value.folder) if value.folder else [value.name, value.revision]
            if isinstance(value, Path):
                return {"content": self._content(value)}
            return to_jsonable_python(value)

        key = digest_value(["part", self._code, as_json(list(ingredients), identify, ordered=True)])
        return self._parts.setdefault(key, StoredPart(self, key, parents))

    def reads(self) -> dict[str, str]:
        """Whatever the attempt has read so far may have gone into a part or a checkpoint."""
        return self.recording.reads() if self.recording else {}

    def holds(self, manifest: Manifest) -> bool:
        return self.recording is None or self.recording.holds(manifest.reads)

    def build_on(self, manifest: Manifest) -> None:
        if self.recording:
            self.recording.inherit(manifest.reads or {})

    def used(self) -> list[str]:
        return [part.manifest.attempt for part in self._parts.values() if part.manifest]

    def finished(self) -> list[str]:
        """The keys of those known to be stored."""
        return sorted(key for key, part in self._parts.items() if part.manifest)

    def _content(self, path: Path) -> object:
        for parent in (path, *path.parents):
            if parent in self._known:
                return [self._known[parent], path.relative_to(parent).as_posix()]
        return digest_path(path)


class StoredPart:
    def __init__(self, parts: Parts, key: str, parents: "list[StoredPart]") -> None:
        self.key = key
        self.manifest: Manifest | None = None
        self._parts = parts
        self._parents = parents

    @property
    def done(self) -> bool:
        # A link of a chain counts only on top of the very parents that it was made from.
        if self.manifest is None and (digests := self._parent_digests()) is not None:
            parts, task = self._parts, self._parts.task
            found = parts.outputs.find(self.key, digests, parts.holds)
            if found and (found.run_id == task.run_id or not task.rerun):
                self.manifest = found
                parts.use(found.attempt)
                parts.build_on(found)
        return self.manifest is not None

    @property
    def folder(self) -> Path:
        if not self.done or self.manifest is None:
            raise ValueError("This part is not stored yet. Fill it in `with part.write()` first.")
        return self._parts.outputs.fetch(self.manifest)

    @contextlib.contextmanager
    def write(self) -> Iterator[Path]:
        digests = self._parent_digests()
        if digests is None:
            raise ValueError("A part cannot be written before the parts that it is made from.")
        outputs, task, attempt = self._parts.outputs, self._parts.task, new_attempt()
        with outputs.drafting(attempt) as folder:
            yield folder
        self.manifest = outputs.publish(
            self.key, attempt, task.run_id, digests, reads=self._parts.reads(), supersede=task.rerun
        )

    def _parent_digests(self) -> list[str] | None:
        found = [part.manifest.digest for part in self._parents if part.done and part.manifest]
        return found if len(found) == len(self._parents) else None
