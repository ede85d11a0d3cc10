"""Python runs this when it starts below a stage, since the worker puts it on PYTHONPATH."""

import os
import sys
from importlib import machinery, util


def _run(spec: machinery.ModuleSpec) -> object:
    module = sys.modules[spec.name] = util.module_from_spec(spec)
    spec.loader.exec_module(module)  # type: ignore[union-attr]
    return module


_HERE = os.path.dirname(__file__)
sys.path[:] = [entry for entry in sys.path if entry != _HERE]
if _hidden := machinery.PathFinder.find_spec("sitecustomize"):  # the installation's own
    _run(_hidden)
# By its path, since this may be a Python without Retentia. An older one counts as any program.
_hooks = util.spec_from_file_location("_retentia_hooks", f"{os.path.dirname(_HERE)}/hooks.py")
if _hooks and sys.version_info[:2] >= (3, 10):
    _run(_hooks).watch_program()  # type: ignore[attr-defined]
