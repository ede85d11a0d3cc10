"""Which files were opened out of Python's sight: by a compiled library, or by another program.

Linux's inotify tells of every open in the folders that it is given, though not by whom.
"""

import contextlib
import ctypes
import os
import struct
import sys
from collections import deque
from collections.abc import Iterator
from functools import cache

from retentia.orchestration.digests import is_content
from retentia.orchestration.watching.hooks import stamp_of

_MOST_ENTRIES = 50_000  # below one place, the shallowest first
_CLOSE_WRITE, _CLOSE_READ, _OPEN, _MOVED_TO = 0x8, 0x10, 0x20, 0x80
_OVERFLOW, _IS_FOLDER = 0x4000, 0x40000000
_EVENT = struct.Struct("iIII")  # the watch, what happened, a cookie, the length of the name
_FOLDERS: dict[int, str] = {}  # by watch; they last as long as the process


class Opens:
    """What happens in some places during one attempt. Without inotify all counts as opened."""

    def __init__(self, since: int) -> None:
        self._since = since  # the attempt's start, as the time of a file
        self.overwritten: set[str] = set()  # after they were read
        self._files: dict[str, list[str]] = {}  # by folder
        self._places: set[tuple[str, bool]] = set()
        self._unwatched: set[str] = set()
        self._links: set[str] = set()  # an open through one is told of in its target's folder
        self._history: dict[str, list[int]] = {}

    def watch(self, place: str, *, deep: bool = True) -> None:
        if (place, deep) in self._places:
            return
        if not self._places:
            deque(_events(), maxlen=0)  # those of earlier attempts
        self._places.add((place, deep))
        for folder, files in walk(place, deep=deep):
            self._files[folder] = [file.name for file in files]
            self._links.update(file.path for file in files if file.is_symlink())
            if not _add_watch(folder):
                self._unwatched.add(folder)

    def covers(self, folder: str) -> bool:
        return folder in self._files

    def read(self) -> set[str]:
        """The files that were opened so far, bar those that were only written."""
        for path, happened in _events() if self._places else ():
            if happened & _OVERFLOW:
                self._unwatched.update(self._files)
            elif not happened & _IS_FOLDER and os.path.dirname(path) in self._files:
                self._history.setdefault(path, []).append(happened)
        found = {f"{folder}/{name}" for folder in self._unwatched for name in self._files[folder]}
        found |= self._links
        for path, history in self._history.items():
            # A database is opened for writing even where it is only read.
            is_changed = (stamp_of(path) or [0, 0])[1] >= self._since
            if _CLOSE_READ in history or not is_changed:
                found.add(path)
            first = next((x for x in history if x != _OPEN), None)
            is_written = _MOVED_TO in history or (is_changed and _CLOSE_WRITE in history)
            if first == _CLOSE_READ and is_written:
                self.overwritten.add(path)
        return found


def walk(place: str, *, deep: bool = True) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
    """Folders with their files. Hidden folders and Python environments are passed over."""
    pending, seen, room = deque([place]), set(), _MOST_ENTRIES
    while pending and room > 0:
        folder = pending.popleft()
        try:
            with os.scandir(folder) as listing:
                entries = [x for x, _ in zip(listing, range(room), strict=False)]
            inode = os.stat(folder)[1:3]
        except OSError:
            continue
        is_environment = folder != place and any(x.name == "pyvenv.cfg" for x in entries)
        if inode in seen or is_environment:
            continue
        seen.add(inode)
        room -= len(entries) + 1
        entries = [entry for entry in entries if is_content(entry.name)]
        yield folder, [entry for entry in entries if not entry.is_dir()]
        pending += [x.path for x in entries if deep and x.is_dir() and x.name[0] != "."]


@cache
def _inotify() -> tuple[ctypes.CDLL, int] | None:
    """One for the process, since closing one takes longer than a quick stage does."""
    if sys.platform != "linux":
        return None
    libc = ctypes.CDLL(None)
    file = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
    return None if file < 0 else (libc, file)


def _add_watch(folder: str) -> bool:
    if (inotify := _inotify()) is None:
        return False
    libc, file = inotify
    wanted = _OPEN | _CLOSE_READ | _CLOSE_WRITE | _MOVED_TO
    if (watch := libc.inotify_add_watch(file, os.fsencode(folder), wanted)) >= 0:
        _FOLDERS[watch] = folder
    return bool(watch >= 0)


def _events() -> Iterator[tuple[str, int]]:
    with contextlib.suppress(BlockingIOError):
        while (inotify := _inotify()) and (data := os.read(inotify[1], 2**16)):
            at = 0
            while at < len(data):
                watch, happened, _, length = _EVENT.unpack_from(data, at)
                at += _EVENT.size + length
                name = os.fsdecode(data[at - length : at].rstrip(b"\0"))
                yield f"{_FOLDERS.get(watch)}/{name}", happened
