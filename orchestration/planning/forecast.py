"""What a run would find in the store, and the checks that are worth making only for the rest."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from retentia.orchestration.errors import UsageError
from retentia.orchestration.planning.freshness import find_output
from retentia.orchestration.planning.steps import Step, Trial
from retentia.orchestration.store.manifest import Manifest
from retentia.orchestration.store.outputs import Outputs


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
