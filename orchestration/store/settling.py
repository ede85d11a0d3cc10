"""The events that a killed driver could not write, worked out from what the store holds.

They are never stored: a driver that was only suspended can go on.
"""

from collections.abc import Iterator

from retentia.orchestration.store.events import Event, RunFinished, StageChanged, TrialFinished
from retentia.orchestration.store.manifest import Manifest
from retentia.orchestration.store.outputs import Outputs
from retentia.orchestration.store.state import RunState, StageState


def settle(state: RunState, outputs: Outputs, last_seen: float) -> Iterator[Event]:
    """The caller applies each event to `state` before it takes the next."""
    if state.status != "running":
        return
    ended = max([last_seen, state.info.started_at, *(stage.now.time for stage in state.stages())])
    for number, trial in state.trials.items():
        for stage in trial.stages.values():
            if stage.now.status not in ("pending", "running"):
                continue
            if manifest := _made_by(state, stage, outputs):
                yield from _finished(state, stage.now, manifest, outputs)
            else:
                yield stage.now.model_copy(update={"status": "cancelled", "time": ended})
        if trial.status == "running":
            whole = all(stage.succeeded for stage in trial.stages.values())
            yield TrialFinished(time=ended, trial=number, status="done" if whole else "interrupted")
    yield RunFinished(time=ended, status="interrupted")


def _made_by(state: RunState, stage: StageState, outputs: Outputs) -> Manifest | None:
    for _, manifest in outputs.generations(stage.planned.key):
        if manifest.run_id == state.info.run_id:
            return manifest
    return None


def _finished(
    state: RunState, now: StageChanged, manifest: Manifest, outputs: Outputs
) -> Iterator[Event]:
    made, attempt = manifest.provenance, manifest.attempt
    assert made is not None
    known = state.attempts.get(attempt)
    change = {"attempt": attempt, "node": made.host, "error": None, "time": manifest.published_at}
    if known and known.published:  # another of the run's stages shares it
        change |= {"status": "cached", "attempts": 0}
    else:
        change["attempts"] = now.attempts + (now.attempt != attempt)
        yield now.model_copy(update=change | {"status": "running", "time": made.started_at})
        yield from outputs.records(attempt)[known.batches if known else 0 :]
        yield outputs.announce(manifest)
        change["status"] = "done"
    yield now.model_copy(update=change | {"seconds": made.seconds})
