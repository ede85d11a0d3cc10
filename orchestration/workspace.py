"""Where a user's results live."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from retentia.orchestration.errors import UsageError
from retentia.orchestration.redaction import secrets_in
from retentia.orchestration.store.folder_storage import write_whole
from retentia.orchestration.store.outputs import Outputs
from retentia.orchestration.store.runs import Runs
from retentia.orchestration.store.storage import (
    URL,
    Storage,
    check_format,
    create_store,
    open_storage,
)
from retentia.orchestration.store.url_storage import UrlStorage


@dataclass(frozen=True)
class Workspace:
    """A folder with `results.duckdb`, `mlflow.db` and `.retentia/`, each made when first needed."""

    root: Path
    store: str | None = None  # a folder or URL, in place of the one that the workspace remembers

    @classmethod
    def at(cls, folder: Path, store: str | None = None) -> "Workspace":
        root = folder.expanduser().resolve()
        if any(each.is_file() for each in (root, *root.parents)):
            raise UsageError(f"The workspace {folder} cannot be a folder: a file is in its way.")
        if store and URL.match(store) and not store.startswith("file://"):
            if secrets_in("", store):
                raise UsageError("A store's URL is recorded, so keep credentials out of it.")
            return cls(root, store.rstrip("/"))
        return cls(root, store and str(Path(store.removeprefix("file://")).expanduser().resolve()))

    @property
    def private(self) -> Path:
        return self.root / ".retentia"

    @property
    def database(self) -> Path:
        return self.root / "results.duckdb"

    @property
    def mlflow_database(self) -> Path:
        return self.root / "mlflow.db"

    @property
    def artifacts(self) -> Path:
        return self.private / "artifacts"

    @property
    def is_remote(self) -> bool:
        """Without a word to the store."""
        return URL.match(self._location) is not None

    @cached_property
    def storage(self) -> Storage:
        storage = open_storage(self._location)
        if isinstance(storage, UrlStorage):
            storage.require_access()
        check_format(storage)
        return storage

    @cached_property
    def outputs(self) -> Outputs:
        return Outputs(self.storage)

    @cached_property
    def runs(self) -> Runs:
        return Runs(self.storage)

    def prepare(self) -> None:
        """Make the store if it is new, and remember it for the commands that name none."""
        self.private.mkdir(parents=True, exist_ok=True)
        create_store(self.storage)
        if self.store == str(self.private / "store"):
            self._memory.unlink(missing_ok=True)  # so that the workspace can still be moved
        elif self.store:  # one inside the workspace moves with it
            write_whole(self._memory, os.fsencode(self.store.removeprefix(f"{self.root}/")))

    @cached_property
    def _location(self) -> str:
        if self.store or not self._memory.exists():
            return self.store or str(self.private / "store")
        remembered = os.fsdecode(self._memory.read_bytes())
        if URL.match(remembered):
            return remembered.strip()
        folder = self.root / remembered.rstrip("\r\n")
        if not (folder / "format.json").is_file():
            raise UsageError(
                f"{self._memory} names the store {remembered!r:.200}, which is not there. If it "
                "was moved, give its place once: `retentia sync --store DIR`. Or delete that file "
                "to use the workspace's own store."
            )
        return str(folder)

    @property
    def _memory(self) -> Path:
        return self.private / "store-location"
