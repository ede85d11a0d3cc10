"""Gathers what a stage logs and prints into numbered batches, and sends them as it goes.

What it prints, that of C code and child processes too, goes through a private file outside the
store, since it may hold secrets until it is read.
"""

import codecs
import contextlib
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from retentia.orchestration.redaction import SECRETS
from retentia.orchestration.store.events import Logged, Point, Progress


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


Post = Callable[[list[Logged]], None]  # raises ConnectionError where it cannot

_FIRST_SECONDS = 0.1  # a stage quicker than this sends nothing but its outcome
_INTERVAL_SECONDS = 0.5


class Outbox:
    """Every batch is also written beside the output, so a batch that is lost can be read again."""

    def __init__(self, attempt: str, records: Path, post: Post) -> None:
        self.batches = 0
        self.undelivered: list[Logged] = []
        self._attempt = attempt
        self._records = records
        self._printed = Printed(attempt)
        self._post = post
        self._lock = threading.Lock()
        self._points: list[Point] = []
        self._samples: list[str] = []
        self._parts: list[str] = []
        self._progress: Progress | None = None
        self._failure: OSError | None = None

    def add(
        self,
        *,
        points: Sequence[Point] = (),
        samples: Sequence[str] = (),
        parts: Sequence[str] = (),
        progress: Progress | None = None,
    ) -> None:
        with self._lock:
            self._points += points
            self._samples += samples
            self._parts += parts
            self._progress = progress or self._progress

    @contextlib.contextmanager
    def sending(self, *, at_once: bool) -> Iterator[None]:
        """Capture the process's output, and send batches until the block ends."""
        stop = threading.Event()
        sender = threading.Thread(target=self._send_until, args=(stop,), daemon=True)
        try:
            with self._printed.capturing():
                if at_once:
                    self._send()
                sender.start()
                try:
                    yield
                finally:
                    stop.set()
                    sender.join()
        finally:
            self.seal(self._printed.take(last=True))
        if self._failure:
            raise self._failure

    def seal(self, text: str) -> None:
        """Close the current batch."""
        with self._lock:
            batch = Logged.model_construct(
                attempt=self._attempt,
                number=self.batches,
                points=self._points,
                samples=self._samples,
                text=text,
                progress=self._progress,
                parts=self._parts,
            )
            self._points, self._samples, self._parts, self._progress = [], [], [], None
        news = batch.points or batch.samples or batch.parts or batch.progress or text
        if self.batches and not news:
            return
        self.batches += 1
        self.undelivered.append(batch)
        try:
            with self._records.open("ab") as records:
                records.write(batch.encode() + b"\n")
        except OSError as error:
            self._failure = error

    def _send_until(self, stop: threading.Event) -> None:
        pause = _FIRST_SECONDS
        while not stop.wait(pause):
            pause = _INTERVAL_SECONDS
            self._send()

    def _send(self) -> None:
        self.seal(self._printed.take())
        if self.undelivered:
            with contextlib.suppress(ConnectionError):  # they go with the next ones
                self._post(self.undelivered)
                self.undelivered = []
