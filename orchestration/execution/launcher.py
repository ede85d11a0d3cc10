"""Turns steps into tasks on a cluster, which it starts or joins when the first one needs it."""

import os
import pickle
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING

from retentia.orchestration.execution.hardware import Machine, grant
from retentia.orchestration.execution.messages import Delivery, Outcome, Task
from retentia.orchestration.planning.planner import Planner
from retentia.orchestration.planning.snapshot import snapshot_code, snapshot_input
from retentia.orchestration.planning.steps import Step, Trial
from retentia.orchestration.redaction import SECRETS
from retentia.orchestration.store.manifest import Manifest
from retentia.orchestration.store.outputs import Outputs

if TYPE_CHECKING:
    from retentia.orchestration.execution.cluster import Cluster


class Launcher:
    def __init__(
        self,
        outputs: Outputs,
        planner: Planner,
        project: Path,
        run_id: str,
        address: str | None,
        say: Callable[[str], None],
    ) -> None:
        self.inbox: SimpleQueue[Delivery | Outcome] = SimpleQueue()
        self._outputs = outputs
        self.is_remote = address is not None
        self._planner = planner
        self._project = project
        self._run_id = run_id
        self._address = address
        self._say = say
        self._copies: dict[Path, Manifest] = {}

    def keep_inputs(self, steps: Iterable[Step]) -> None:
        """Snapshot the small files that these steps read."""
        for step in steps:
            for path, file in step.options.files.items():
                if file.is_copied and path not in self._copies:
                    self._copies[path] = snapshot_input(self._outputs, self._run_id, file)

    def check_hardware(self, steps: Iterable[tuple[Trial, Step]]) -> None:
        for trial, step in steps:
            grant(trial, step, self._machines)

    def launch(
        self,
        trial: Trial,
        step: Step,
        attempt: str,
        needs: Mapping[str, list[Manifest]],
        avoid: set[str],
        doubtful: list[Manifest],
        retire: bool,
    ) -> None:
        assert step.signature is not None
        self.keep_inputs([step])
        files = step.options.files
        task = Task(
            attempt=attempt,
            run_id=self._run_id,
            key=step.key,
            target=step.signature.target,
            store=self._outputs.storage.location,
            snapshot=self._snapshot,
            code=step.code,
            driver_folder=str(Path.cwd()),
            values=pickle.dumps(step.options.values),
            keyed=SECRETS.hide_in(step.options.keyed()),
            secrets=step.options.secrets(),
            files={path: (file, self._copies.get(path)) for path, file in files.items()},
            needs=needs,
            digests=[manifest.digest for name in sorted(needs) for manifest in needs[name]],
            grant=grant(trial, step, self._machines),
            rerun=step.rerun,
            timed=step.timeout is not None,
            names=step.options.names(),
            libraries=self._libraries,
            pins=self._planner.hub.pinned(),
            doubtful=tuple(doubtful),
            retire=retire,
        )
        if doubtful:
            task = replace(task, grant=replace(task.grant, workers=1))
        self._cluster.submit(task, avoid)

    def keep_pins(self, manifest: Manifest) -> None:
        """Those of the hub datasets that a stage has loaded."""
        for read, commit in (manifest.reads or {}).items():
            if read.startswith("dataset:"):
                self._planner.hub.keep_dataset(read.removeprefix("dataset:"), commit)

    def cancel(self, attempt: str) -> None:
        self._cluster.cancel(attempt)

    def close(self) -> None:
        if "_cluster" in vars(self):
            self._cluster.close()

    @cached_property
    def _libraries(self) -> list[str]:
        return self._planner.code.libraries()

    @cached_property
    def _snapshot(self) -> Manifest:
        return snapshot_code(
            self._outputs, self._run_id, self._planner.code.snapshot(self._project)
        )

    @cached_property
    def _cluster(self) -> "Cluster":
        code = self._outputs.fetch(self._snapshot)
        self._say(f"Joining Ray at {self._address}" if self._address else "Starting Ray")
        if self._address is None:
            # Ray reads this when it is imported. With it, a local Ray listens on loopback only.
            os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        from retentia.orchestration.execution.cluster import Cluster

        return Cluster(self._address, code, self.inbox.put)

    @cached_property
    def _machines(self) -> list[Machine]:
        return self._cluster.machines()
