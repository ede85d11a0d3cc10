"""A sweep as a spec whose trials are those that finished, and read the copied inputs."""

from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from retentia.orchestration.errors import UsageError
from retentia.orchestration.records.labels import recorded_spec
from retentia.orchestration.reproduction.folder import SPEC, Data, Folder
from retentia.orchestration.spec.document import (
    Document,
    Origin,
    Override,
    escaped,
    key_path,
    may_be_read,
    resolve,
    rewritten,
)
from retentia.orchestration.spec.yaml_text import dump
from retentia.orchestration.store.state import RunState, TrialState
from retentia.orchestration.sweeps.ranking import PHASE, standings


def sweep_spec(state: RunState, folder: Folder) -> Data:
    """The spec with its sweep, of which a search becomes a list of the points that finished."""
    written, run_id = recorded_spec(state.info.spec), state.info.run_id
    one_trial = f"Reproduce one trial, as in `retentia reproduce {run_id} DIR --trial 0`."
    points = standings(state, state.trials)
    whole = [point for point in points if set(point.statuses) == {"done"}]
    explored = [point for point in whole if point.values.get(PHASE) != "test"]
    tested = [set(x.statuses) == {"done"} for x in points if x.values.get(PHASE) == "test"]
    sweep, is_tested = written["sweep"], bool(tested) and all(tested)
    if not (explored and isinstance(sweep, dict)) or (sweep.get("test") and not is_tested):
        raise UsageError(f"Too little of the sweep {run_id} has finished. {one_trial}")
    if sweep.get("search") or len(whole) < len(points):
        keys = [key for key in explored[0].values if key != PHASE]
        given = (state.trials[point.trials[0]].planned.overrides for point in explored)
        rows = {repr(row): row for row in ([each[key] for key in keys] for each in given)}.values()
        grid = {key: [row[at] for row in rows] for at, key in enumerate(keys)}
        choosing = ("search", "grid", "zip", "widen")
        sweep = {key: x for key, x in sweep.items() if key not in choosing}
        sweep |= {"grid": grid} | ({"zip": [keys]} if len(keys) > 1 else {})
        folder.note(f"The sweep lists the {len(rows)} points that finished for every seed.")

    trials = [state.trials[number] for point in whole for number in point.trials]
    wanted = [folder.stages(state, trial) for trial in trials]
    resolved = [recorded_spec(trial.planned.spec) for trial in trials]

    def renamed(value: Any) -> Any:
        return rewritten(value, lambda _, x: escaped(folder.renamed.get(x)) or x)

    stages = {}
    for name in dict.fromkeys(chain(*wanted)):
        own = [each[name] for each in wanted if name in each]
        stages[name] = _common(written["stages"].get(name), own, renamed)
    spec: Data = {"vars": {}, "stages": stages, "sweep": renamed(sweep)}

    settings = [_swept_overrides(trial, sweep) for trial in trials]
    swept = {key_path(key)[:2] for each in settings for key in each}
    unread = dict(written.get("vars") or {})
    while names := [x for x in unread if ("vars", x) in swept or may_be_read(spec, x)]:
        for name in names:
            values = [each["vars"][name] for each in resolved]
            spec["vars"][name] = renamed(_common(unread.pop(name), values, lambda x: x))

    document = Document.parse(dump(spec), Path(SPEC), Path())
    for expected, setting in zip(wanted, settings, strict=True):
        overrides = [Override(x, renamed(y), Origin(x, Path())) for x, y in setting.items()]
        found = resolve(document.with_overrides(overrides))["stages"]
        for name, section in expected.items():
            if any(
                (found[name].get(x) or {}) != section.get(x, {}) for x in ("uses", "with")
            ) or found[name].get("from"):
                raise UsageError(
                    f"The sweep puts together what stage '{name}' reads, in a way that cannot be "
                    f"pointed at copies. {one_trial}"
                )
    return spec


def _swept_overrides(trial: TrialState, sweep: Data) -> Data:
    """In the order in which a sweep applies them. The command line's are in its spec already."""
    planned = trial.planned
    keys = sorted(planned.swept.keys() & planned.overrides, key=lambda key: len(key_path(key)))
    keys += sweep["test"].get("with", ()) if planned.swept.get(PHASE) == "test" else ()
    return {key: planned.overrides[key] for key in keys}


def _common(written: Any, values: Sequence[Any], renamed: Callable[[Any], Any]) -> Any:
    """The value that all trials have, or else as it was written, with its references."""
    if all(value == values[0] for value in values):
        return escaped(values[0])
    if not all(isinstance(each, dict) for each in (written or {}, *values)):
        return renamed(written)
    found, written = {}, written or {}
    for key in dict.fromkeys(chain(*values)):
        own = [value[key] for value in values if key in value]
        is_fixed = all(x == own[0] for x in own) or all(isinstance(x, dict) for x in own)
        if len(own) == len(values) and (is_fixed or key in written):
            found[key] = _common(written.get(key), own, renamed)
        elif key in written:
            found[key] = renamed(written[key])
    return found
