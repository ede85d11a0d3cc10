import sys

import pytest

from retentia.orchestration.planning.forecast import Forecast
from retentia.orchestration.request import Request
from retentia.orchestration.stages.signature import read_signature
from retentia.orchestration.workspace import Workspace


@pytest.fixture
def campaign(project, monkeypatch):
    """Plans a spec in this process, each time as if in a new one."""
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def forget():
        read_signature.cache_clear()
        for name, module in list(sys.modules.items()):
            if str(project.folder) in str(vars(module).get("__file__") if module else ""):
                del sys.modules[name]

    def campaign(spec, *overrides, name="spec.yaml", sweep=None, **flags):
        forget()
        project.write(name, spec)
        workspace = Workspace.at(project.folder)
        _, found = Request.of(name, list(overrides), sweep=sweep, **flags).plan(workspace)
        Forecast.of(workspace.outputs, [*found.opening, *found.foreseen])
        return found

    yield campaign
    forget()


@pytest.fixture
def plan(campaign):
    return lambda *arguments, **flags: campaign(*arguments, sweep=False, **flags).opening[0]
