"""`run` and `plan`."""

import sys
from collections.abc import Sequence

from retentia.orchestration.cli import text
from retentia.orchestration.cli.progress import LiveProgress, PlainProgress
from retentia.orchestration.cli.summary import print_summary
from retentia.orchestration.errors import UsageError
from retentia.orchestration.execution.driver import drive
from retentia.orchestration.execution.hardware import grant, guess_this_machine
from retentia.orchestration.planning.forecast import Forecast
from retentia.orchestration.planning.planner import Planner
from retentia.orchestration.planning.reasons import Reasons
from retentia.orchestration.planning.steps import Trial
from retentia.orchestration.spec.document import Document, Override, locate
from retentia.orchestration.workspace import Workspace

_EXIT_CODES = {"done": 0, "cancelled": 130}


def run(workspace: Workspace, planner: Planner, spec: str, overrides: Sequence[str]) -> int:
    trial = _trial(planner, spec, overrides)
    display = LiveProgress() if sys.stderr.isatty() else PlainProgress()
    state = drive(workspace, planner, [trial], display)
    print_summary(state, workspace)
    return _EXIT_CODES.get(state.status, 1)


def plan(workspace: Workspace, planner: Planner, spec: str, overrides: Sequence[str]) -> None:
    trial = _trial(planner, spec, overrides)
    forecast = Forecast(workspace.outputs)
    forecast.add([trial])
    reasons = Reasons(workspace, forecast, trial.spec.name)
    rows = [
        (name, step.uses, _action(step.identity in forecast.cached), reasons.explain(step))
        for name, step in trial.steps.items()
    ]
    out = text.console()
    out.print(text.table(["stage", "uses", "action", "why"], rows))
    out.print(f"\n{len(forecast.to_run)} to run, {len(forecast.cached)} cached")
    for warning in dict.fromkeys(_warnings(forecast)):
        text.console(stderr=True).print(text.plain(f"warning: {warning}", "yellow"))


def _trial(planner: Planner, spec: str, overrides: Sequence[str]) -> Trial:
    return planner.trial(Document.read(locate(spec)), [Override.parse(each) for each in overrides])


def _action(cached: bool) -> object:
    return text.status("cached") if cached else text.plain("run", "bold")


def _warnings(forecast: Forecast) -> list[str]:
    warnings = list(forecast.unavailable_models())
    here = [guess_this_machine()]
    for trial, step in forecast.to_run.values():
        try:
            grant(trial, step, here)
        except UsageError as error:
            warnings.append(str(error))
    return warnings
