"""Outputs by key.

    attempts/<attempt>/output/        the files
    attempts/<attempt>/manifest.json
    attempts/<attempt>/records.jsonl  a stage's metrics, samples and log
    keys/<key>/<generation>.json      the manifest again: creating it publishes the attempt

Nothing is overwritten. A key computed again gains a generation, and earlier runs keep theirs.
"""

import os
import shutil
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from retentia.orchestration.digests import digest_file, digest_value
from retentia.orchestration.store.events import Logged, Published
from retentia.orchestration.store.manifest import Link, Manifest, Provenance
from retentia.orchestration.store.storage import Storage

RECORDS = "records.jsonl"
PRINTED = "printed.txt"  # exists only while the attempt runs


def new_attempt() -> str:
    return uuid.uuid4().hex[:20]


class Outputs:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage

    def folder(self, attempt: str) -> Path:
        return self.storage.root / "attempts" / attempt / "output"

    def begin(self, attempt: str) -> Path:
        """The empty folder that an attempt fills."""
        folder = self.folder(attempt)
        folder.mkdir(parents=True)
        return folder

    def discard(self, attempt: str) -> None:
        self.storage.remove(f"attempts/{attempt}")

    def fetch(self, manifest: Manifest) -> Path:
        """A published output, as a folder on this machine."""
        return self.folder(manifest.attempt)

    def manifest(self, attempt: str) -> Manifest | None:
        data = self.storage.read(f"attempts/{attempt}/manifest.json")
        return None if data is None else Manifest.model_validate_json(data)

    def records(self, attempt: str) -> list[Logged]:
        """An attempt's batches. If its worker died, one more has its last words."""
        data = self.storage.read(f"attempts/{attempt}/{RECORDS}") or b""
        lines = data.split(b"\n")[:-1]  # without a last one that a crash cut short
        batches = [Logged.model_validate_json(line) for line in lines]
        printed = self.storage.read(f"attempts/{attempt}/{PRINTED}") or b""
        if rest := printed.decode(errors="replace")[sum(len(batch.text) for batch in batches) :]:
            batches.append(Logged(attempt=attempt, number=len(batches), text=rest))
        return batches

    def announce(self, manifest: Manifest) -> Published:
        """The event that tells a run of a stage's output."""
        made = manifest.provenance
        assert made is not None
        return Published(
            attempt=manifest.attempt,
            run_id=made.run_id,
            output=str(self.folder(manifest.attempt)),
            batches=made.batches,
            findings=made.findings,
        )

    def generations(self, key: str) -> Iterator[tuple[int, Manifest]]:
        """The manifests of a key, newest first."""
        for name in reversed(self.storage.list(f"keys/{key}")):
            if data := self.storage.read(f"keys/{key}/{name}"):
                yield int(name.removesuffix(".json")), Manifest.model_validate_json(data)

    def find(self, key: str, inputs: Sequence[str] = ()) -> Manifest | None:
        """The newest whole output of `key` that was made from inputs with these digests."""
        for _, manifest in self.generations(key):
            if manifest.inputs == list(inputs) and self.is_whole(manifest):
                return manifest
        return None

    def is_published(self, key: str, attempt: str) -> bool:
        return any(manifest.attempt == attempt for _, manifest in self.generations(key))

    def is_whole(self, manifest: Manifest) -> bool:
        """False where someone removed or changed a file after it was published."""
        folder = self.folder(manifest.attempt)
        try:
            for name, (size, digest) in manifest.files.items():
                status = (folder / name).stat()
                touched = status.st_mtime > manifest.published_at
                if status.st_size != size or (touched and digest_file(folder / name) != digest):
                    return False
        except OSError:
            return False
        if not folder.is_dir() or not all((folder / name).exists() for name in manifest.links):
            return False
        linked = [self.manifest(attempt) for attempt in manifest.linked_attempts()]
        return all(other is not None and self.is_whole(other) for other in linked)

    def publish(
        self,
        key: str,
        attempt: str,
        inputs: Sequence[str] = (),
        provenance: Provenance | None = None,
        *,
        supersede: bool = False,
    ) -> Manifest:
        """Publish an attempt, and return the winner.

        That is another attempt where one was published first, unless this is to `supersede` it.
        """
        manifest = self._describe(key, attempt, inputs, provenance)
        data = manifest.encode()
        self.storage.write(f"attempts/{attempt}/manifest.json", data)
        while True:
            newest = next(self.generations(key), (0, None))[0]
            if not supersede and (winner := self.find(key, inputs)):
                self.discard(attempt)
                return winner
            if self.storage.create(f"keys/{key}/{newest + 1:06}.json", data):
                return manifest

    def _describe(
        self, key: str, attempt: str, inputs: Sequence[str], provenance: Provenance | None
    ) -> Manifest:
        root = self.folder(attempt)
        files: dict[str, tuple[int, str]] = {}
        links: dict[str, Link] = {}
        empty: list[str] = []
        pending = [root]
        while pending:
            folder = pending.pop()
            children = sorted(folder.iterdir())
            if not children and folder != root:
                empty.append(folder.relative_to(root).as_posix())
            for path in children:
                name = path.relative_to(root).as_posix()
                if path.is_symlink() and (link := self._settle_link(path)):
                    links[name] = link
                elif path.is_dir():
                    pending.append(path)
                elif path.is_file():
                    files[name] = (path.stat().st_size, digest_file(path))
        linked = {name: self._link_digest(link, attempt) for name, link in links.items()}
        return Manifest(
            key=key,
            attempt=attempt,
            inputs=list(inputs),
            digest=digest_value([files, linked, empty]),
            files=files,
            folders=empty,
            links=links,
            published_at=time.time(),
            provenance=provenance,
        )

    def _settle_link(self, path: Path) -> Link | None:
        """Keep a link into the store, as a relative one. Replace any other by a copy."""
        target = path.resolve(strict=True)
        attempts = (self.storage.root / "attempts").resolve()
        path.unlink()
        if target.is_relative_to(attempts):
            attempt, _, *inside = target.relative_to(attempts).parts
            path.symlink_to(os.path.relpath(target, path.parent.resolve()))
            return Link(attempt=attempt, path="/".join(inside))
        shutil.copytree(target, path) if target.is_dir() else shutil.copyfile(target, path)
        return None

    def _link_digest(self, link: Link, own: str) -> tuple[str, str]:
        if link.attempt == own:
            return "", link.path
        target = self.manifest(link.attempt)
        if target is None:
            raise ValueError(f"The output links to attempt {link.attempt}, which is not published.")
        return target.digest, link.path
