"""Outputs of earlier runs, as `from:` and `--reuse` name them."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from retentia.orchestration.errors import UsageError, suggest
from retentia.orchestration.store.manifest import Manifest
from retentia.orchestration.store.state import RunState, StageState
from retentia.orchestration.workspace import Workspace

OptionPath = tuple[str | int, ...]

CHOOSE_TRIAL = "Choose one with --trial. `retentia status RUN` ranks them."


class EarlierRuns:
    def __init__(self, workspace: Workspace) -> None:
        self._outputs = workspace.outputs
        # Cached, so that `last` means one run for as long as a plan grows.
        self.state = cache(lambda run: workspace.runs.state(workspace.runs.find(run)))

    def output(self, stage: StageState) -> Manifest | None:
        if not stage.succeeded or stage.now.attempt is None:
            return None
        manifest = self._outputs.manifest(stage.now.attempt)
        return manifest if manifest and self._outputs.is_whole(manifest) else None

    def stored(self, reference: str) -> tuple[StageState, Manifest]:
        """What `RUN/STAGE` or `RUN/TRIAL/STAGE` names."""
        run, *rest = reference.split("/")
        if not (len(rest) == 1 or (len(rest) == 2 and rest[0].isdecimal())):
            raise UsageError(f"'from' must be RUN/STAGE or RUN/TRIAL/STAGE; found '{reference}'.")
        state: RunState = self.state(run)
        stages = select_stages(state, rest[-1], int(rest[0]) if len(rest) == 2 else None)
        return self.one_output(state, stages, f"Write {run}/TRIAL/{rest[-1]}.")

    def one_output(
        self, state: RunState, stages: list[StageState], how_to_choose: str
    ) -> tuple[StageState, Manifest]:
        """The output that a stage has in all of the trials that `stages` come from."""
        stage = next((each for each in stages if each.succeeded), stages[0])
        if len({each.planned.key for each in stages}) > 1:
            raise UsageError(f"'{stage.planned.name}' differs between trials. {how_to_choose}")
        manifest = self.output(stage)
        if manifest is None:
            never = f"was never published: the stage's status is {stage.now.status}"
            cause = "is no longer whole" if stage.succeeded else never
            raise UsageError(
                f"the output of '{stage.planned.name}' in run {state.info.run_id} {cause}."
            )
        return stage, manifest


def select_stages(state: RunState, name: str | None, trial: int | None) -> list[StageState]:
    """The stages of a run that a user means. None stands for all."""
    run_id = state.info.run_id
    if trial is not None and trial not in state.trials:
        raise UsageError(f"Run {run_id} has no trial {trial}. {suggest('', state.trials)}")
    stages = [stage for stage in state.stages() if trial in (None, stage.now.trial)]
    named = [stage for stage in stages if name in (None, stage.planned.name)]
    if name is not None and not named:
        trials = state.trials.values() if trial is None else [state.trials[trial]]
        if any(name in each.planned.left_out for each in trials):
            place = f"Run {run_id}" if trial is None else f"Trial {trial} of run {run_id}"
            raise UsageError(f"{place} left out '{name}', since no stage used it.")
        known = dict.fromkeys(stage.planned.name for stage in stages)
        raise UsageError(f"Run {run_id} has no stage '{name}'. {suggest(name, known)}")
    return named


def option_leaves(
    shown: Any, keyed: Any, path: OptionPath = ()
) -> Iterator[tuple[OptionPath, Any, str | None]]:
    """Each value among a stage's recorded options, with its digest if it names a file.

    `shown` are the run's params, and `keyed` the same options as the manifest has them.
    """
    if isinstance(shown, dict) and (shown or not path):
        is_mapping = isinstance(keyed, dict) and list(keyed) == ["pairs"]
        fields = dict(keyed["pairs"]) if is_mapping else keyed if isinstance(keyed, dict) else {}
        for name, item in shown.items():
            yield from option_leaves(item, fields.get(name), (*path, name))
    elif isinstance(shown, list) and any(isinstance(item, str | list | dict) for item in shown):
        items = dict(enumerate(keyed)) if isinstance(keyed, list) else {}
        for at, item in enumerate(shown):
            yield from option_leaves(item, items.get(at), (*path, at))
    else:
        is_file = isinstance(shown, str) and isinstance(keyed, dict)
        yield path, shown, keyed.get("content") if is_file else None
