"""The files and folders that options name."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from retentia.orchestration.digests import content_files, digest_file, digest_value
from retentia.orchestration.store.storage import write_whole

SMALL_BYTES = 32 * 2**20  # up to this size, an input is copied into the run's snapshot


@dataclass(frozen=True)
class InputFile:
    """A file or folder as it was when the run was planned."""

    path: Path
    digest: str
    size: int
    stamp: str  # of sizes and times: while it is the same, so is the content

    @property
    def small(self) -> bool:
        return self.size <= SMALL_BYTES

    def is_unchanged(self) -> bool:
        try:
            return _stamp(self.path)[0] == self.stamp or digest_path(self.path) == self.digest
        except OSError:
            return False


def digest_path(path: Path) -> str:
    """A file counts by content and suffix, which says how it is read. A folder, by its files."""
    if path.is_dir():
        return digest_value(
            {file.relative_to(path).as_posix(): digest_file(file) for file in content_files(path)}
        )
    return digest_value([path.suffix.lower(), digest_file(path)])


class FileIndex:
    """Hashes each input once, and remembers the digests of large ones between runs."""

    def __init__(self, memory: Path) -> None:
        self._memory = memory
        self._seen: dict[Path, InputFile] = {}

    def describe(self, path: Path) -> InputFile:
        if path not in self._seen:
            stamp, size = _stamp(path)
            digest = digest_path(path) if size <= SMALL_BYTES else self._recall(path, stamp)
            self._seen[path] = InputFile(path, digest, size, stamp)
        return self._seen[path]

    def _recall(self, path: Path, stamp: str) -> str:
        note = self._memory / f"{digest_value(str(path))}.json"
        with contextlib.suppress(OSError, ValueError):
            known_stamp, digest = json.loads(note.read_bytes())
            if known_stamp == stamp:
                return str(digest)
        digest = digest_path(path)
        write_whole(note, json.dumps([stamp, digest]).encode())
        return digest


def files_of(path: Path) -> Iterator[Path]:
    return content_files(path) if path.is_dir() else iter([path])


def _stamp(path: Path) -> tuple[str, int]:
    found = [(str(file), file.stat()) for file in files_of(path)]
    marks = [(name, info.st_size, info.st_mtime_ns, info.st_ctime_ns) for name, info in found]
    return digest_value(marks), sum(info.st_size for _, info in found)
