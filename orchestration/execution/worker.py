"""Runs one attempt at a step, in a Ray worker."""

import os
import pickle
import socket
import sys
import time
import traceback
from pathlib import Path
from typing import Any

from retentia.orchestration.environment import hardware, versions_in_use
from retentia.orchestration.execution.context import WorkerContext, encodable
from retentia.orchestration.execution.messages import Grant, Outcome, Task
from retentia.orchestration.execution.outbox import Outbox, Post
from retentia.orchestration.execution.parts import Parts
from retentia.orchestration.stages.declaration import ModelSource
from retentia.orchestration.stages.lookup import search_beside
from retentia.orchestration.stages.paths import map_paths
from retentia.orchestration.stages.signature import read_signature
from retentia.orchestration.store.manifest import Manifest, Provenance
from retentia.orchestration.store.outputs import Outputs


def execute(task: Task, post: Post) -> Outcome:
    """A stage's error comes back as text, with its traceback in the log."""
    attempt = _Attempt(task, post)
    manifest = error = None
    try:
        manifest = attempt.run()
    except (Exception, SystemExit) as failure:
        error = attempt.describe(failure)
        attempt.outbox.add(text=encodable(traceback.format_exc()))
        attempt.outbox.seal()
    seconds = time.time() - attempt.started_at
    undelivered = tuple(attempt.outbox.undelivered)
    return Outcome(task.attempt, manifest, error, seconds, socket.gethostname(), undelivered)


class _Attempt:
    def __init__(self, task: Task, post: Post) -> None:
        self.task = task
        self.started_at = time.time()
        self.outputs = Outputs(task.storage)
        self.outbox = Outbox(task.attempt, self.outputs.folder(task.attempt).parent, post)
        self._copies: dict[Path, Path] = {}  # an input file -> where the stage reads it

    def run(self) -> Manifest:
        task = self.task
        output = self.outputs.begin(task.attempt)
        with self.outbox.sending():
            _confine(task.grant)
            sys.path[:] = [entry for entry in sys.path if entry not in ("", task.driver_folder)]
            search_beside(self.outputs.fetch(task.snapshot))
            signature = read_signature(task.target)
            known = self._fetch_files()
            arguments = map_paths(pickle.loads(task.values), self._localise)
            for name, manifests in task.needs.items():
                folders = [self.outputs.fetch(manifest) for manifest in manifests]
                known |= {at: each.digest for at, each in zip(folders, manifests, strict=True)}
                arguments[name] = folders if signature.inputs[name].many else folders[0]
            parts = Parts(self.outputs, [task.target, task.code], known, rerun=task.rerun)
            context = WorkerContext(output, task.grant.device, self.outbox, parts)
            signature.function(context, **arguments)
        self._check_large_files()
        provenance = Provenance(
            run_id=task.run_id,
            target=task.target,
            options=dict(task.keyed),
            code=dict(task.code),
            needs={name: [each.key for each in found] for name, found in task.needs.items()},
            started_at=self.started_at,
            seconds=time.time() - self.started_at,
            host=socket.gethostname(),
            hardware=hardware(task.grant.device, task.grant.threads),
            versions=versions_in_use(),
            batches=self.outbox.batches,
            parts=parts.used(),
            findings=context.findings(),
        )
        return self.outputs.publish(
            task.key, task.attempt, task.digests, provenance, supersede=task.rerun
        )

    def describe(self, failure: BaseException) -> str:
        """One message, which names users' files and not the snapshot's copies of them."""
        text = str(failure)
        if not text or type(failure) not in (ValueError, RuntimeError, OSError):
            text = f"{type(failure).__name__}: {text}".removesuffix(": ")
        snapshot = self.outputs.folder(self.task.snapshot.attempt)
        for frame in reversed(traceback.extract_tb(failure.__traceback__)):
            file = Path(frame.filename)
            if file.is_relative_to(snapshot) and not file.is_relative_to(snapshot / "retentia"):
                text = f"{file.relative_to(snapshot)}:{frame.lineno}: {text}"
                break
        if isinstance(failure, FileNotFoundError) and str(snapshot) in text:
            text = text.replace(f"{snapshot}/", "")
            text += (
                ". A run copies only the Python files beside a spec; pass data as a Path option."
            )
        for original, copy in self._copies.items():
            text = text.replace(str(copy), str(original))
        return encodable(text)

    def _fetch_files(self) -> dict[Path, str]:
        self._check_large_files()
        for path, (_, copy) in self.task.files.items():
            self._copies[path] = self.outputs.fetch(copy) / path.name if copy else path
        return {self._copies[path]: file.digest for path, (file, _) in self.task.files.items()}

    def _localise(self, found: Path | ModelSource, _: object) -> Any:
        if isinstance(found, Path):
            return self._copies[found]
        return ModelSource(found.name, folder=self._copies[found.folder]) if found.folder else found

    def _check_large_files(self) -> None:
        for file, copy in self.task.files.values():
            if copy is None and not file.is_unchanged():
                raise ValueError(
                    f"{file.path} has changed or gone since the run was planned, and is too large "
                    "for the run to have kept a copy. Nothing was published; run again."
                )


def _confine(grant: Grant) -> None:
    """Hold libraries to what was granted, whether this worker has loaded them yet or not."""
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[name] = str(grant.threads)
    if not grant.gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(grant.threads)
