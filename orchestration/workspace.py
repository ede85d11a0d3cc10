"""Where a user's results live."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from retentia.orchestration.errors import UsageError
from retentia.orchestration.store.outputs import Outputs
from retentia.orchestration.store.runs import Runs
from retentia.orchestration.store.storage import Storage


@dataclass(frozen=True)
class Workspace:
    """A folder with `results.duckdb`, `mlflow.db` and `.retentia/`, each made when first needed."""

    root: Path

    @classmethod
    def at(cls, folder: Path) -> "Workspace":
        root = folder.expanduser().resolve()
        if any(each.is_file() for each in (root, *root.parents)):
            raise UsageError(
                f"The workspace {folder} cannot be a folder, since a file is in its way."
            )
        return cls(root)

    @property
    def private(self) -> Path:
        return self.root / ".retentia"

    @property
    def database(self) -> Path:
        return self.root / "results.duckdb"

    @cached_property
    def storage(self) -> Storage:
        return Storage(self.private / "store")

    @cached_property
    def outputs(self) -> Outputs:
        return Outputs(self.storage)

    @cached_property
    def runs(self) -> Runs:
        return Runs(self.storage)
