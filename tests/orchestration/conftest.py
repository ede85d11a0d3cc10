import sys

import pytest

from retentia.orchestration.planning.forecast import Forecast
from retentia.orchestration.planning.planner import Planner
from retentia.orchestration.spec.document import Document, Override
from retentia.orchestration.stages.signature import read_signature
from retentia.orchestration.workspace import Workspace


@pytest.fixture
def plan(project, monkeypatch):
    """Plans a spec in this process, each time as if in a new one."""
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def forget():
        read_signature.cache_clear()
        for name, module in list(sys.modules.items()):
            if str(project.folder) in str(vars(module).get("__file__") if module else ""):
                del sys.modules[name]

    def plan(spec, *overrides, name="spec.yaml", **flags):
        forget()
        workspace = Workspace.at(project.folder)
        document = Document.read(project.write(name, spec).relative_to(project.folder))
        trial = Planner(workspace, **flags).trial(document, [Override.parse(o) for o in overrides])
        Forecast(workspace.outputs).add([trial])
        return trial

    yield plan
    forget()
