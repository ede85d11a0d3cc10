"""What a worker prints while it runs a stage, that of C code and child processes too.

It goes through a private file outside the store, since it may hold secrets until it is read.
"""

import codecs
import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from retentia.orchestration.redaction import SECRETS


class Printed:
    def __init__(self, attempt: str) -> None:
        self._path = Path(tempfile.gettempdir(), f"retentia-{attempt}.log")
        self._read = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._unfinished = ""

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        _flush_streams()
        file = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
        saved = {stream: os.dup(stream) for stream in (1, 2)}
        try:
            for stream in saved:
                os.dup2(file, stream)
            yield
        finally:
            _flush_streams()
            os.close(file)
            for stream, original in saved.items():
                os.dup2(original, stream)
                os.close(original)

    def take(self, *, last: bool = False) -> str:
        """What is new, in whole lines, so that no secret is cut in two. The last call cleans up."""
        _flush_streams()
        with contextlib.suppress(OSError), self._path.open("rb") as file:
            file.seek(self._read)
            data = file.read()
            self._read += len(data)
            self._unfinished += self._decoder.decode(data)
            if last:
                self._path.unlink()
        text = self._unfinished
        end = len(text) if last else max(text.rfind("\n"), text.rfind("\r")) + 1
        self._unfinished = text[end:]
        return SECRETS.hide(text[:end], printed=True)


def _flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
