"""What a run would find in the store, why the rest will run, and the checks made only for that."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

from retentia.orchestration.environment import library_versions
from retentia.orchestration.errors import UsageError
from retentia.orchestration.planning.freshness import changed_reads, find_output
from retentia.orchestration.planning.steps import Step, Trial
from retentia.orchestration.planning.surroundings import describe
from retentia.orchestration.redaction import SECRETS
from retentia.orchestration.store.manifest import Manifest, Provenance
from retentia.orchestration.store.outputs import Outputs
from retentia.orchestration.workspace import Workspace


@dataclass
class Forecast:
    outputs: Outputs
    remote: bool = False  # whether the workers are on other machines
    cached: dict[str, Manifest] = field(default_factory=dict)  # by the step's identity
    to_run: dict[str, tuple[Trial, Step]] = field(default_factory=dict)

    @classmethod
    def of(cls, outputs: Outputs, trials: Iterable[Trial], *, remote: bool = False) -> "Forecast":
        forecast = cls(outputs, remote)
        forecast.add(trials)
        return forecast

    def add(self, trials: Iterable[Trial]) -> None:
        """Look up each new step, and let those that must run check their options."""
        for trial in trials:
            forced = {step.identity for step in trial.steps.values() if step.rerun}
            for step in trial.steps.values():
                if step.identity in self.cached or step.identity in self.to_run:
                    continue
                if step.identity not in forced and (manifest := self._find(step)):
                    self.cached[step.identity] = manifest
                else:
                    _run_check(trial, step)
                    self.to_run[step.identity] = (trial, step)

    def unavailable_models(self) -> Iterator[str]:
        for _, step in self.to_run.values():
            yield from step.options.unavailable

    def require_models(self) -> None:
        if message := next(self.unavailable_models(), None):
            raise UsageError(message)

    def _find(self, step: Step) -> Manifest | None:
        if step.pinned:
            return step.pinned
        sources = [source.identity for source in step.inputs()]
        if not all(source in self.cached for source in sources):
            return None
        inputs = [self.cached[source] for source in sources]
        return find_output(self.outputs, step, inputs, remote=self.remote)


def run_checks(trials: Iterable[Trial]) -> None:
    for trial in trials:
        for step in trial.steps.values():
            _run_check(trial, step)


def _run_check(trial: Trial, step: Step) -> None:
    check = step.signature.declaration.check if step.signature else None
    if check is None or step.options.unavailable:
        return
    if any(file.is_url for file in step.options.files.values()):
        return  # planning does not download; the stage will tell
    try:
        step.options.call(check)
    except Exception as error:
        expected = isinstance(error, ValueError | OSError)
        problem = str(error) if expected else f"its check failed: {type(error).__name__}: {error}"
        place = ("stages", step.name)
        raise trial.spec.document.key_error(place, f"stage '{step.name}': {problem}") from None


_RUNS_CONSULTED = 5
_MOST_NAMED = 3


class Reasons:
    def __init__(self, workspace: Workspace, forecast: Forecast, spec_name: str) -> None:
        self._outputs = workspace.outputs
        self._forecast = forecast
        self._attempts: dict[str, str] = {}  # stage name -> its latest output
        alike = (info for info in workspace.runs.newest_first() if info.name == spec_name)
        for info in islice(alike, _RUNS_CONSULTED):
            for stage in workspace.runs.state(info).stages():
                if stage.succeeded and stage.now.attempt:
                    self._attempts.setdefault(stage.planned.name, stage.now.attempt)

    def explain(self, step: Step, *, brief: bool = False) -> str:
        """`brief` leaves out the values of options, which differ from trial to trial."""
        if manifest := self._forecast.cached.get(step.identity):
            return "; ".join(_remarks(step, manifest))
        if step.rerun:
            return "--rerun"
        if next(self._outputs.generations(step.key), None):
            return self._despite_its_key(step)
        attempt = self._attempts.get(step.name)
        before = self._outputs.manifest(attempt) if attempt else None
        if before is None or before.provenance is None:
            return "not computed before"
        return (
            "; ".join(_changes(step, before.provenance, brief))
            or "its output was removed, or a secret changed"
        )

    def _despite_its_key(self, step: Step) -> str:
        cached = self._forecast.cached
        if waiting := [source.name for source in step.inputs() if source.identity not in cached]:
            return f"only if the output of {_few(waiting)} changes"
        inputs = [cached[source.identity] for source in step.inputs()]
        for _, manifest in self._outputs.generations(step.key):
            if manifest.inputs != [each.digest for each in inputs]:
                continue
            if (reads := manifest.reads) is None:
                return "an earlier release computed it, and did not record what it read"
            changes = [describe(read, reads[read]) for read in changed_reads(step, reads, inputs)]
            return _few(changes) or "its stored files were changed or removed"
        return "an input was computed again, with another result"


def _remarks(step: Step, manifest: Manifest) -> Iterator[str]:
    if step.reused_from:
        yield f"reused from {step.reused_from}, although the code differs"
    if manifest.provenance:
        now = library_versions()
        for library, version in manifest.provenance.versions.items():
            if now.get(library, version) != version:
                yield f"computed with {library} {version} (now {now[library]})"


def _changes(step: Step, before: Provenance, brief: bool) -> Iterator[str]:
    if step.signature and step.signature.target != before.target:
        yield f"it used {before.target}"
        return
    options = SECRETS.hide_in(step.options.keyed())
    changed = _differing(options, before.options)
    if brief and changed:
        yield "new values of its options"
    for name in [] if brief else changed:
        yield from _option_changes(name, before.options.get(name), options.get(name))
    if modules := _differing(step.code, before.code):
        yield f"code changed in {_few(modules)}"
    if inputs := _differing(step.input_keys(), before.needs):
        sources = [source.name for name in inputs for source in step.needs.get(name, [])]
        yield f"follows {_few(sources)}" if sources else f"no longer needs {_few(inputs)}"


def _option_changes(name: str, old: object, new: object) -> Iterator[str]:
    """Within an option that has fields, only those that differ; under another `name`, only it."""
    before, after = _fields(old), _fields(new)
    if before is not None and after is not None and (changed := _differing(after, before)):
        for part in ["name"] if "name" in changed else changed:
            yield from _option_changes(f"{name}.{part}", before.get(part), after.get(part))
    elif '"content"' in json.dumps(new):
        yield f"the content of {name} changed"
    else:
        yield f"{name}: {json.dumps(old)} -> {json.dumps(new)}"


def _fields(keyed: object) -> dict[str, object] | None:
    """A mapping enters a key as its pairs, and a file as its content."""
    if not isinstance(keyed, dict) or list(keyed) == ["content"]:
        return None
    return dict(keyed["pairs"]) if list(keyed) == ["pairs"] else keyed


def _differing(new: Mapping[str, object], old: Mapping[str, object]) -> list[str]:
    return [name for name in {**new, **old} if new.get(name) != old.get(name)]


def _few(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
