"""Gathers what a stage logs and prints into numbered batches, and sends them as it goes."""

import codecs
import contextlib
import os
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from retentia.orchestration.execution.messages import Delivery
from retentia.orchestration.store.events import Logged, Point, Progress
from retentia.orchestration.store.outputs import PRINTED, RECORDS

Post = Callable[[list[Delivery]], None]

_FIRST_SECONDS = 0.1  # a stage quicker than this sends nothing but its outcome
_INTERVAL_SECONDS = 0.5


class Outbox:
    """Every batch is also written beside the output, so a batch that is lost can be read again."""

    def __init__(self, attempt: str, folder: Path, post: Post) -> None:
        self.batches = 0
        self.undelivered: list[Logged] = []
        self._attempt = attempt
        self._records = folder / RECORDS
        self._printed = folder / PRINTED
        self._post = post
        self._lock = threading.Lock()
        self._points: list[Point] = []
        self._samples: list[str] = []
        self._text = ""
        self._progress: Progress | None = None
        self._read = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._failure: OSError | None = None

    def add(
        self,
        *,
        points: list[Point] | None = None,
        samples: list[str] | None = None,
        text: str = "",
        progress: Progress | None = None,
    ) -> None:
        with self._lock:
            self._points += points or ()
            self._samples += samples or ()
            self._text += text
            self._progress = progress or self._progress

    @contextlib.contextmanager
    def sending(self) -> Iterator[None]:
        """Capture the process's output, and send batches until the block ends."""
        stop = threading.Event()
        sender = threading.Thread(target=self._send_until, args=(stop,), daemon=True)
        try:
            with _redirected(self._printed):
                sender.start()
                try:
                    yield
                finally:
                    stop.set()
                    sender.join()
        finally:
            self.seal()
            self._printed.unlink(missing_ok=True)
        if self._failure:
            raise self._failure

    def seal(self) -> None:
        """Close the current batch."""
        printed = self._take_printed()
        with self._lock:
            points, samples, text = self._points, self._samples, printed + self._text
            progress = self._progress
            self._points, self._samples, self._text, self._progress = [], [], "", None
        if self.batches and not (points or samples or text or progress):
            return
        batch = Logged.model_construct(
            attempt=self._attempt,
            number=self.batches,
            points=points,
            samples=samples,
            text=text,
            progress=progress,
        )
        self.batches += 1
        self.undelivered.append(batch)
        try:
            with self._records.open("ab") as records:
                records.write(batch.encode() + b"\n")
        except OSError as error:
            self._failure = error

    def _send_until(self, stop: threading.Event) -> None:
        host, pause = socket.gethostname(), _FIRST_SECONDS
        while not stop.wait(pause):
            pause = _INTERVAL_SECONDS
            self.seal()
            if self.undelivered:
                with contextlib.suppress(ConnectionError):  # they go with the next ones
                    self._post([Delivery(host, batch) for batch in self.undelivered])
                    self.undelivered = []

    def _take_printed(self) -> str:
        _flush_streams()
        try:
            with self._printed.open("rb") as file:
                file.seek(self._read)
                data = file.read()
        except FileNotFoundError:
            return ""
        self._read += len(data)
        return self._decoder.decode(data)


@contextlib.contextmanager
def _redirected(path: Path) -> Iterator[None]:
    """Send stdout and stderr to a file, those of C code and child processes too."""
    _flush_streams()
    saved = {stream: os.dup(stream) for stream in (1, 2)}
    try:
        with path.open("ab") as file:
            for stream in saved:
                os.dup2(file.fileno(), stream)
        yield
    finally:
        _flush_streams()
        for stream, original in saved.items():
            os.dup2(original, stream)
            os.close(original)


def _flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
