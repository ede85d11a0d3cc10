"""Finds and undoes changes to a stage's inputs that were made out of Python's sight.

Python code is stopped before it writes. Permission bits would stop neither root nor a rename.
"""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from retentia.orchestration.digests import digest_file, is_content
from retentia.orchestration.store.folder_storage import remove_path
from retentia.orchestration.store.folders import has_file, lay_out
from retentia.orchestration.store.manifest import Manifest
from retentia.orchestration.store.outputs import Outputs
from retentia.orchestration.watching.hooks import SKIPPED

_SPARE_BYTES = 32 * 2**20  # of copies, the smallest files first
_WAIT_SECONDS = 10  # for a stage that has changed an input to end, and so to undo that

Stamps = dict[str, tuple[int, int]]  # by name: the size, and the time of the last change


class InputChanged(ValueError):
    pass


class InputGuard:
    def __init__(self, outputs: Outputs, manifests: Iterable[Manifest]) -> None:
        """The inputs, which must be on this machine by now, and all that they link to."""
        self._outputs = outputs
        self._manifests: dict[str, Manifest] = {}
        self._before: dict[str, Stamps] = {}
        self._spares: dict[Path, Path] = {}
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        pending = list(manifests)
        while pending:
            manifest = pending.pop()
            self._manifests[manifest.attempt] = manifest
            linked = manifest.linked_attempts() - self._manifests.keys()
            pending += filter(None, map(outputs.manifest, linked))
        deadline = time.monotonic() + _WAIT_SECONDS
        while fault := self._look():
            if time.monotonic() > deadline:
                raise ValueError(
                    f"{fault} is not as its stage published it. Remove that, and run again: "
                    "a stage whose files are missing is computed anew."
                )
            time.sleep(0.1)

    def keep_spares(self) -> None:
        """For when something is about to run that cannot be stopped from writing."""
        files = [
            (size, self._outputs.folder(attempt) / name)
            for attempt, stamps in self._before.items()
            for name, (size, _) in stamps.items()
            if name in self._manifests[attempt].files
        ]
        room = _SPARE_BYTES
        with contextlib.suppress(OSError):  # a change is then found all the same
            for number, (size, path) in enumerate(sorted(files)[:1000]):
                if (room := room - size) >= 0:
                    self._scratch = self._scratch or tempfile.TemporaryDirectory(prefix="retentia-")
                    spare = Path(self._scratch.name, str(number))
                    shutil.copy2(path, spare)
                    self._spares[path] = spare

    def close(self) -> None:
        """Undo what has changed, as far as that can be done, and raise `InputChanged`."""
        changed = []
        for attempt, manifest in self._manifests.items():
            folder, before = self._outputs.folder(attempt), self._before[attempt]
            now = _stamps(folder)
            names = [x for x in {**before, **now} if before.get(x) != now.get(x)]
            if self._outputs.storage.remote:  # files that were fetched meanwhile
                fetched = (x for x in names if x not in before and x in manifest.files)
                names = list(set(names) - {x for x in fetched if has_file(folder, manifest, x)})
            if names:
                changed += names
                self._undo(folder, manifest, names)
        if self._scratch:
            self._scratch.cleanup()
        if changed:
            raise InputChanged(
                f"{min(changed)} in one of the stage's inputs was changed while the stage ran, so "
                "nothing was published. No stage may write into an input, nor may a program that "
                "it starts. Write into ctx.output, or copy the input there first."
            )

    def _look(self) -> Path | None:
        for attempt, manifest in self._manifests.items():
            folder = self._outputs.folder(attempt)
            self._before[attempt] = stamps = _stamps(folder)
            there = [x for x in manifest.files if x in stamps or not self._outputs.storage.remote]
            faults = [name for name in there if not has_file(folder, manifest, name)]
            if faults := faults or list(filter(is_content, _added(stamps, manifest))):
                return folder / faults[0]
        return None

    def _undo(self, folder: Path, manifest: Manifest, names: list[str]) -> None:
        """A file without a spare stays changed, and so its stage counts as not computed."""
        for name in _added(names, manifest):
            remove_path(folder / name)
        for name in sorted(set(names) - manifest.links.keys()):  # the outermost first
            if (folder / name).is_symlink():  # a spare must not be put back through it
                (folder / name).unlink()
        lay_out(folder, manifest)
        for name in manifest.files.keys() & names:
            spare = self._spares.get(folder / name)
            if spare and digest_file(spare) == manifest.files[name][1]:
                draft = shutil.copy2(spare, folder.with_name(f"draft-{os.getpid()}"))
                Path(draft).replace(folder / name)


def _added(names: Iterable[str], manifest: Manifest) -> Iterator[str]:
    known = {*manifest.files, *manifest.links, *manifest.folders}
    if unknown := [name for name in names if name not in known]:
        above = {str(folder) for name in known for folder in Path(name).parents}
        yield from (name for name in unknown if name not in above)


def _stamps(folder: Path | str, start: str = "") -> Stamps:
    stamps: Stamps = {}
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name in SKIPPED:
                continue
            if entry.is_dir(follow_symlinks=False):
                stamps[start + entry.name] = 0, 0
                stamps |= _stamps(entry.path, f"{start}{entry.name}/")
            else:
                found = entry.stat(follow_symlinks=False)
                stamps[start + entry.name] = found.st_size, found.st_mtime_ns
    return stamps
